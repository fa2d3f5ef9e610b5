"""Runs lm-evaluation-harness on JSON lines that have a prompt, choices and an answer."""

from typing import Any

import datasets
import lm_eval
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM


def load(folder: str, **options: Any) -> Any:
    return HFLM(str(folder), device="cpu", dtype="float32", batch_size=8, **options)


def evaluate(model: Any, questions: list[Any]) -> tuple[dict[str, float], list[Any]]:
    """The task's metrics, and its logged samples. Each choice begins with a space, which the
    harness adds as its target_delimiter."""
    assert all(choice[0] == " " for question in questions for choice in question["choices"])
    splits = datasets.DatasetDict(test=datasets.Dataset.from_list(questions))
    task = ConfigurableTask(
        config={
            "task": "questions",
            "custom_dataset": lambda **_: splits,
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": lambda question: question["prompt"],
            "doc_to_choice": lambda question: [choice[1:] for choice in question["choices"]],
            "doc_to_target": "answer",
            "num_fewshot": 0,
            "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
        }
    )
    results: Any = lm_eval.simple_evaluate(model, tasks=[task], log_samples=True)
    metrics = {key.removesuffix(",none"): x for key, x in results["results"]["questions"].items()}
    return metrics, results["samples"]["questions"]


def losses(samples: list[Any]) -> list[float]:
    """Minus the log-likelihood of each choice of each question."""
    return [-response[0] for sample in samples for response in sample["filtered_resps"]]
