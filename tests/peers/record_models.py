"""Writes tests/conformance/cases/families.jsonl, and the tiny random models that it names, with the
losses that transformers gives them. Run it in the environment of `make test-peers`."""

import json
import shutil

import torch
import transformers
from test_models import (
    BIASES,
    GRANITE,
    LINEAR,
    LONGROPE,
    MASKED,
    SLIDING_FIRST,
    aux_loss,
    losses_alone,
    random_model,
)
from tools import ROOT
from torch.nn.functional import cross_entropy

CASES = ROOT / "tests/conformance/cases"
SIZES = {"vocab_size": 61, "hidden_size": 16, "intermediate_size": 20, "num_attention_heads": 2}
SIZES |= {"max_position_embeddings": 48}
GROUPED = {"num_key_value_heads": 1}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 12}
GEMMA = {**GROUPED, "head_dim": 12, "query_pre_attn_scalar": 3, "sliding_window": 7}
GEMMA3 = {**GEMMA, "sliding_window_pattern": 2, "rope_scaling": LINEAR}
EXPERTS = {**GROUPED, "num_experts": 5, "num_experts_per_tok": 3, "num_hidden_layers": 2}
ROBERTA = {"num_hidden_layers": 2, "max_position_embeddings": 50, "pad_token_id": 1}

# tests/cli/families.bats checks that the loss shows each option but the sizes.
MODELS = {
    "ministral": {**GROUPED, "head_dim": 6, "sliding_window": 5, "layer_types": SLIDING_FIRST},
    "olmo3": {**GROUPED, "num_hidden_layers": 4, "sliding_window": 6, "rope_scaling": YARN},
    "smollm3": {
        **GROUPED,
        "no_rope_layers": [1, 0, 1],
        "use_sliding_window": True,
        "sliding_window": 6,
    },
    # The document of 18 tokens is the longest to take the short factors.
    "phi3": {
        **GROUPED,
        "hidden_size": 24,
        "partial_rotary_factor": 0.67,
        "rope_scaling": LONGROPE,
        "original_max_position_embeddings": 17,
        "sliding_window": 30,
    },
    "granite": {**GROUPED, **GRANITE, "attention_bias": True, "mlp_bias": True},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 0.8, "final_logit_softcapping": 1.5},
    "gemma3_text": {
        **GEMMA3,
        "rope_theta": 300.0,
        "rope_local_base_freq": 20.0,
        "hidden_activation": "silu",
        "final_logit_softcapping": 2.0,
    },
    "gemma3": GEMMA3,
    "mixtral": {**GROUPED, "num_local_experts": 4, "num_hidden_layers": 2, "sliding_window": 9},
    "qwen3_moe": {
        **EXPERTS,
        "num_hidden_layers": 4,
        "moe_intermediate_size": 12,
        "decoder_sparse_step": 2,
        "mlp_only_layers": [1],
        "norm_topk_prob": True,
    },
    "olmoe": EXPERTS,
    "roberta": {**ROBERTA, "hidden_act": "relu"},
    "xlm-roberta": {**ROBERTA, "type_vocab_size": 1, "layer_norm_eps": 0.1},
    "modernbert": {
        **BIASES,
        "decoder_bias": False,
        "local_attention": 9,
        "global_attn_every_n_layers": 2,
        "global_rope_theta": 200.0,
        "local_rope_theta": 20.0,
        "classifier_activation": "relu",
    },
}


def documents():
    random = torch.Generator().manual_seed(2)
    all_ids = [torch.randint(3, 60, (n,), generator=random).tolist() for n in (48, 18, 2, 19)]
    return [*all_ids, all_ids[0][:15] + all_ids[2]]  # the last shares a prefix with the first


def causal_case(model):
    losses = losses_alone(model, documents())
    stdin = [{"input_ids": ids} for ids in documents()]
    report = {"loss": sum(losses) / len(losses), "tokens": len(losses)}
    if hasattr(model.config, "num_experts_per_tok"):
        report["aux_loss"] = aux_loss(model, [ids[:-1] for ids in documents()])
    return stdin, report


def masked_case(model):
    """A batch for each document, in which every third token is masked."""
    stdin, losses = [], []
    for ids in documents():
        labels = torch.tensor([ids])
        masked = torch.arange(len(ids))[None] % 3 == 1
        inputs = labels.masked_fill(masked, 60)
        logits = model(inputs).logits[masked]
        losses += cross_entropy(logits, labels[masked], reduction="none").tolist()
        labels[~masked] = -100
        stdin.append({"input_ids": inputs.tolist(), "labels": labels.tolist()})
    return stdin, {"loss": sum(losses) / len(losses), "tokens": len(losses)}


def record(family, options):
    folder = CASES / "models" / family
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    model = random_model(folder, family, SIZES | options, torch.bfloat16)
    (folder / "generation_config.json").unlink(missing_ok=True)
    stdin, report = (masked_case if family in dict(MASKED) else causal_case)(model)
    return {
        "name": family,
        "source": f"transformers {transformers.__version__}, float64, one sequence at a time",
        "run": f'val-eval --model "$CASES/models/{family}"',
        "stdin": stdin,
        "expect": [report],
        "rtol": 1e-6,
    }


if __name__ == "__main__":
    cases = [record(*model) for model in MODELS.items()]
    lines = [json.dumps(case, separators=(",", ":"), allow_nan=False) + "\n" for case in cases]
    (CASES / "families.jsonl").write_text("".join(lines))
