"""val-eval --model beside transformers: every family and option on small random models, token by
token against float64; published models; and the windows of lm-eval."""

import gzip
import json
import math
import subprocess
import sys

import pytest
import torch
import transformers
from conftest import sample
from huggingface_hub import snapshot_download
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tokenizers import Tokenizer
from tools import GPT2, ROOT, from_lines, json_lines, records, report, run, to_lines
from torch.nn.functional import cross_entropy

SIZES = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "max_position_embeddings": 640,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 160}
SLIDING = {"use_sliding_window": True, "sliding_window": 20, **GROUPED}
ESM = {"mask_token_id": 100, "max_position_embeddings": 642}
SLIDING_FIRST = ["sliding_attention"] + ["full_attention"] * 2
BY_LAYER_TYPE = {
    "full_attention": {**YARN, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 70.0},
}
FACTORS = {"short_factor": [1, 1.1, 1.5, 2.0], "long_factor": [1.2, 2.0, 5.0, 9]}
LONGROPE = {"type": "longrope", **FACTORS}
# The document of 97 tokens is the longest to take the short factors.
PHI3 = {"original_max_position_embeddings": 96}
GRANITE = {
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.5,
}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 20, "sliding_window": 25, **GROUPED}
GEMMA3 = {**GEMMA, "sliding_window_pattern": 2}
LINEAR = {"rope_type": "linear", "factor": 8.0}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 1, "image_size": 4, "patch_size": 2}
EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3}
ROBERTA = {"pad_token_id": 1, "max_position_embeddings": 642}
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)

# Each is written to config.json as it stands here, so old spellings stay old.
CAUSAL = [
    ("gpt2", {}),
    ("gpt2", {"n_inner": 50, "activation_function": "relu", "tie_word_embeddings": False}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "layer_norm_epsilon": 0.1}),
    ("gpt2", {"scale_attn_weights": False, "activation_function": "gelu_pytorch_tanh"}),
    ("gpt_neox", {}),
    ("gpt_neox", {"use_parallel_residual": False, "rotary_pct": 0.5, "rotary_emb_base": 300}),
    ("gpt_neox", {"attention_bias": False, "hidden_act": "gelu_fast", "layer_norm_eps": 0.1}),
    ("gpt_neox", {"rope_parameters": {"rope_theta": 99.0, "partial_rotary_factor": 1.0}}),
    ("gpt_neox", {"rope_scaling": {"type": "linear", "factor": 2.0}, "hidden_act": "quick_gelu"}),
    ("llama", {}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20, **GROUPED}),
    ("llama", {"tie_word_embeddings": True, "rope_theta": 500.0, "rms_norm_eps": 0.1}),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}, "hidden_act": "relu2"}),
    ("llama", {"rope_scaling": {**LLAMA3, "original_max_position_embeddings": 128}}),
    ("llama", {"rope_parameters": {**YARN, "rope_theta": 700.0}, "head_dim": 32}),
    ("llama", {"rope_scaling": {**YARN, "beta_fast": 8, "beta_slow": 2, "truncate": False}}),
    ("llama", {"rope_scaling": {**YARN, "mscale": 2.0, "mscale_all_dim": 1.0}}),
    ("llama", {"rope_scaling": {**YARN, "attention_factor": 0.7}, "hidden_act": "gelu"}),
    ("mistral", {"sliding_window": 33, **GROUPED}),
    ("mistral", {"sliding_window": None, "head_dim": 16, "num_key_value_heads": 1}),
    ("qwen2", {"sliding_window": 5, **GROUPED}),
    ("qwen2", {**SLIDING, "max_window_layers": 1}),
    ("qwen2", {**SLIDING, "layer_types": SLIDING_FIRST}),
    ("qwen3", GROUPED),
    ("qwen3", {**SLIDING, "max_window_layers": 2, "head_dim": 12, "attention_bias": True}),
    ("olmo2", {}),
    ("olmo2", {"attention_bias": True, "rope_theta": 5e5, "tie_word_embeddings": True, **GROUPED}),
    ("llama", {"rope_scaling": {**LONGROPE, "original_max_position_embeddings": 95}}),
    ("ministral", {"sliding_window": 9, "layer_types": SLIDING_FIRST, "head_dim": 8, **GROUPED}),
    ("olmo3", {"num_hidden_layers": 5, "sliding_window": 20, "rope_scaling": YARN, **GROUPED}),
    ("olmo3", {"sliding_window": 9, "layer_types": SLIDING_FIRST, "rope_theta": 300.0}),
    ("olmo3", {"layer_types": SLIDING_FIRST, "rope_parameters": BY_LAYER_TYPE}),
    ("smollm3", {"num_hidden_layers": 5, "sliding_window": 5, **GROUPED}),
    ("smollm3", {**SLIDING, "no_rope_layers": [0, 1, 0], "attention_bias": True, "mlp_bias": True}),
    ("smollm3", {**SLIDING, "no_rope_layer_interval": 2, "layer_types": SLIDING_FIRST}),
    ("phi3", {"sliding_window": 40, "partial_rotary_factor": 0.5, **GROUPED}),
    ("phi3", {**PHI3, "rope_scaling": LONGROPE, "rope_theta": 400.0}),
    ("phi3", {**PHI3, "rope_scaling": {**FACTORS, "type": "su", "factor": 2.0}}),
    ("phi3", {"rope_parameters": {**LONGROPE, **PHI3, "attention_factor": 1.3}}),
    ("granite", {"attention_multiplier": 0.3}),
    ("granite", {**GRANITE, "attention_bias": True, "mlp_bias": True, **GROUPED}),
    ("gemma2", GEMMA),
    ("gemma2", {**GEMMA, "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0}),
    ("gemma2", {**GEMMA, "attn_logit_softcapping": None, "final_logit_softcapping": None}),
    ("gemma2", {**GEMMA, "hidden_activation": "silu", "attention_bias": True}),
    ("gemma3_text", {**GEMMA, "num_hidden_layers": 7, "final_logit_softcapping": 3.0}),
    ("gemma3_text", {**GEMMA3, "rope_scaling": LINEAR, "rope_local_base_freq": 50.0}),
    ("gemma3_text", {**GEMMA, "layer_types": SLIDING_FIRST, "rope_parameters": BY_LAYER_TYPE}),
    ("gemma3", {**GEMMA3, "rope_scaling": LINEAR, "rope_theta": 800.0}),
    ("mixtral", GROUPED),
    (
        "mixtral",
        {"num_local_experts": 3, "num_experts_per_tok": 1, "sliding_window": 12, **GROUPED},
    ),
    ("qwen3_moe", {**EXPERTS, **SLIDING, "moe_intermediate_size": 20, "head_dim": 12}),
    ("qwen3_moe", {**EXPERTS, **GROUPED, "norm_topk_prob": True, "mlp_only_layers": [1]}),
    ("qwen3_moe", {**EXPERTS, **GROUPED, "decoder_sparse_step": 2, "attention_bias": True}),
    ("olmoe", EXPERTS),
    ("olmoe", {**EXPERTS, **GROUPED, "norm_topk_prob": True, "hidden_act": "gelu"}),
]
MASKED = [
    ("bert", {}),
    ("bert", {"hidden_act": "gelu_new", "tie_word_embeddings": False, "layer_norm_eps": 0.1}),
    ("esm", {**ESM, "emb_layer_norm_before": True, "token_dropout": False}),
    ("esm", {**ESM, "emb_layer_norm_before": False, "token_dropout": True}),
    ("esm", {**ESM, "position_embedding_type": "rotary", "token_dropout": True}),
    ("roberta", ROBERTA),
    ("roberta", {**ROBERTA, "hidden_act": "relu", "tie_word_embeddings": False}),
    ("xlm-roberta", {"pad_token_id": 0, "max_position_embeddings": 641, "type_vocab_size": 1}),
    ("modernbert", {"num_hidden_layers": 4}),
    ("modernbert", {**BIASES, "decoder_bias": False, "norm_eps": 0.1, "local_attention": 9}),
    ("modernbert", {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0}),
    ("modernbert", {"local_rope_theta": 40.0, "rope_scaling": LINEAR, "hidden_activation": "silu"}),
    ("modernbert", {"layer_types": SLIDING_FIRST, "rope_parameters": BY_LAYER_TYPE}),
    ("modernbert", {"classifier_activation": "relu", "tie_word_embeddings": False}),
]


def ids_of(cases):
    return [f"{family}-{'-'.join(options)}" for family, options in cases]


def random_model(folder, family, options, dtype=torch.float32):
    """Saves a model in which every weight matters, and returns it as float64."""
    config = {"model_type": family, **SIZES, **options}
    if family == "gpt2":
        del config["intermediate_size"]
    if family == "gemma3":
        text = config | {"model_type": "gemma3_text"}
        config = {"model_type": family, "text_config": text, "vision_config": VISION}
        config["mm_tokens_per_image"] = 4
    (folder / "config.json").write_text(json.dumps(config))
    masked = family in dict(MASKED)
    kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = kind.from_config(transformers.AutoConfig.from_pretrained(folder))
    for name, weight in model.named_parameters():
        around_one = weight.ndim == 1 and "bias" not in name and "gemma" not in family
        weight.data.normal_(float(around_one), 0.2)
    model.to(dtype).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    loaded = kind.from_pretrained(folder, dtype=torch.float64, **eager)
    return loaded.requires_grad_(False)


def random_documents(*lengths):
    random = torch.Generator().manual_seed(1)
    return [torch.randint(3, 100, (n,), generator=random).tolist() for n in lengths]


def lines(*arguments, stdin):
    return from_lines(run("val-eval", *arguments, stdin=stdin))


def token_losses(folder, stdin, *flags):
    return [token["loss"] for token in lines("--model", folder, "--per-token", *flags, stdin=stdin)]


def causal_losses(model, ids, targets):
    """The losses of the last positions of ids, against targets."""
    logits = model(torch.tensor([ids])).logits[0, -len(targets) :]
    return cross_entropy(logits.double(), torch.tensor(targets), reduction="none").tolist()


def losses_alone(model, documents):
    return [loss for ids in documents for loss in causal_losses(model, ids[:-1], ids[1:])]


def aux_loss(model, sequences):
    """Of all the sequences' tokens together."""
    logits = [model(torch.tensor([s]), output_router_logits=True).router_logits for s in sequences]
    layers = tuple(map(torch.cat, zip(*logits, strict=True)))
    balance = sys.modules[model.__module__].load_balancing_loss_func
    return balance(layers, model.num_experts, model.num_experts_per_tok).item()


def masked_losses(model, batches):
    losses = []
    for batch in records(batches):
        for row, length in enumerate(batch.pop("attention_mask").sum(1)):
            one = {name: tensor[row : row + 1, :length] for name, tensor in batch.items()}
            labels = one.pop("labels")
            logits = model(**one).logits[labels != -100].double()
            losses += cross_entropy(logits, labels[labels != -100], reduction="none").tolist()
    return losses


def assert_close(got, want):
    assert got == pytest.approx(want, abs=2e-4)
    assert sum(got) / len(got) == pytest.approx(sum(want) / len(want), abs=1e-5)


@pytest.mark.parametrize(("family", "options"), CAUSAL, ids=ids_of(CAUSAL))
def test_causal_options(tmp_path, family, options):
    model = random_model(tmp_path, family, options)
    documents = random_documents(2, 640, 97, 31)
    want = losses_alone(model, documents)
    assert_close(token_losses(tmp_path, json_lines(documents)), want)
    assert_close(token_losses(tmp_path, json_lines(documents), "--micro-batch-tokens", 50), want)


SPARSE = [case for case in CAUSAL if case[0] in ("mixtral", "qwen3_moe", "olmoe")]


@pytest.mark.parametrize(("family", "options"), SPARSE, ids=ids_of(SPARSE))
def test_aux_loss(tmp_path, family, options):
    model = random_model(tmp_path, family, options)
    prefix, *endings = random_documents(40, 1, 30, 9, 17)
    documents = [prefix + ending for ending in endings]
    ours = report("val-eval", "--model", tmp_path, stdin=json_lines(documents))
    want = aux_loss(model, [ids[:-1] for ids in documents])
    assert ours["aux_loss"] == pytest.approx(want, abs=1e-5)
    batches = run("pack-collate", "--batch-size", 3, stdin=json_lines(documents))
    ours = report("val-eval", "--model", tmp_path, stdin=batches)
    assert ours["aux_loss"] == pytest.approx(aux_loss(model, documents), abs=1e-5)


@pytest.mark.parametrize(("family", "options"), MASKED, ids=ids_of(MASKED))
def test_masked_options(tmp_path, family, options):
    model = random_model(tmp_path, family, options)
    documents = [{"input_ids": ids} for ids in random_documents(20, 640, 97, 31)]
    for document in documents if family in ("bert", "roberta") else []:
        document["token_type_ids"] = [token % 2 for token in document["input_ids"]]
    text = "\n".join(map(json.dumps, documents)).encode()
    flags = "--objective mlm --mask-id 100 --vocab-size 101 --special-ids 0,1,2 --batch-size 3"
    flags = flags.split()
    padded = run("pack-collate", *flags, "--layout", "padded", stdin=text)
    packed = run("pack-collate", *flags, "--pad-sequences-to", 8, stdin=text)
    want = masked_losses(model, padded)
    assert_close(token_losses(tmp_path, padded), want)
    assert_close(token_losses(tmp_path, packed, "--micro-batch-tokens", 50), want)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("te_llama", {"num_key_value_heads": 3, "tie_word_embeddings": True}),
        ("internlm2", {"attention_bias": True, "hidden_act": "gelu", **GROUPED}),
        ("internlm2", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
        (
            "internlm2",
            {"rope_scaling": {"type": "linear", "factor": 2.0}, "num_key_value_heads": 1},
        ),
    ],
)
def test_llama_in_other_layouts(tmp_path, layout, options):
    model = random_model(tmp_path, "llama", options)
    documents = random_documents(640, 31)
    want = pytest.approx(losses_alone(model, documents), abs=2e-4)
    harness = ROOT / "tests/reference/harness.py"
    subprocess.run([sys.executable, "-B", harness, "check_weights", layout, tmp_path], check=True)
    assert token_losses(tmp_path, json_lines(documents)) == want


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama"])
def test_stored_types_and_precisions(tmp_path, family, dtype):
    model = random_model(tmp_path, family, {}, dtype)
    documents = random_documents(200, 50)
    want = losses_alone(model, documents)
    assert token_losses(tmp_path, json_lines(documents)) == pytest.approx(want, abs=2e-4)
    rounded = token_losses(tmp_path, json_lines(documents), "--precision", "bf16")
    assert rounded == pytest.approx(want, abs=0.3)
    assert rounded != pytest.approx(want, abs=2e-4)
    assert sum(rounded) == pytest.approx(sum(want), rel=2e-3)


def test_flattened_batches_divide_where_positions_restart(tmp_path):
    model = random_model(tmp_path, "gpt2", {})
    documents = random_documents(9, 30, 12)
    batch = transformers.DataCollatorWithFlattening()([{"input_ids": ids} for ids in documents])
    line = json.dumps({name: tensor.tolist() for name, tensor in batch.items()}).encode()
    assert token_losses(tmp_path, line) == pytest.approx(losses_alone(model, documents), abs=2e-4)


@pytest.mark.parametrize("window", [1, 7, 64])
def test_the_windows_of_lm_eval(tmp_path, window):
    model = random_model(tmp_path, "llama", {})
    documents = random_documents(1, 6, 7, 8, 14, 15, 64, 65, 150)
    want = []
    for ids in documents:
        for pair in get_rolling_token_windows(ids, SIZES["bos_token_id"], window, context_len=1):
            context, targets = make_disjoint_window(pair)
            want += causal_losses(model, (context + targets)[-window - 1 : -1], targets)
    assert len(want) == sum(map(len, documents))
    flags = ["--protocol", "lm-eval", "--max-length", window]
    assert token_losses(tmp_path, json_lines(documents), *flags) == pytest.approx(want, abs=2e-4)


@pytest.fixture(scope="module")
def texts():
    with gzip.open(sample("dclm.jsonl.gz")) as file:
        return [json.loads(next(file))["text"][: 300 * number] for number in range(1, 7)]


def published(name, texts, *flags):
    """The model's folder, and our ids for the texts."""
    folder = snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    text = to_lines({"text": text} for text in texts)
    return folder, run("tok-encode", "--tokenizer", folder, *flags, stdin=text)


@pytest.mark.parametrize("name", [GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_causal_models(name, texts):
    folder, stream = published(name, texts, "--bos")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    # AutoTokenizer rebuilds SmolLM2's pre-tokenizer without the step that splits digits.
    library = Tokenizer.from_file(f"{folder}/tokenizer.json")
    documents = [[tokenizer.bos_token_id, *library.encode(text).ids] for text in texts]
    losses = torch.tensor(losses_alone(model.requires_grad_(False), documents), dtype=torch.float64)
    ours = report("val-eval", "--model", folder, stdin=stream)
    bits = losses.sum().item() / math.log(2)
    assert ours["tokens"] == len(losses)
    assert ours["loss"] == pytest.approx(losses.mean().item(), abs=1e-5)
    assert ours["loss_stderr"] == pytest.approx(losses.std().item() / len(losses) ** 0.5, rel=1e-5)
    assert ours["bits_per_byte"] == pytest.approx(bits / len("".join(texts).encode()), rel=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_published_masked_models(name, texts):
    folder, stream = published(name, texts)
    flags = ["--objective", "mlm", "--layout", "padded", "--batch-size", 4, "--max-length", 512]
    batches = run("pack-collate", *flags, stdin=stream)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder).requires_grad_(False)
    losses = masked_losses(model, batches)
    ours = report("val-eval", "--model", folder, stdin=batches)
    assert ours["tokens"] == len(losses)
    assert ours["loss"] == pytest.approx(sum(losses) / len(losses), abs=1e-5)
