"""TRL's SFTTrainer, for batches that are already tokenized, masked and packed."""

import inspect
from typing import Any

import datasets
import trl

from .dataset import Batches
from .forms import positions
from .trainer import Trainer

# Options with which TRL prepares a dataset, and what does their work in a pipeline.
DATA_OPTIONS = {
    "assistant_only_loss": "tok-encode --chat",
    "chat_template_path": "tok-encode --chat-template",
    "completion_only_loss": "tok-encode --prompt-field",
    "formatting_func": "a stage before tok-encode",
    "max_length": "pack-collate --max-length",
    "packing": "pack-collate --strategy best-fit",
    "padding_free": "pack-collate --layout thd",
}


class SFTTrainer(Trainer, trl.SFTTrainer):  # type: ignore[misc, unused-ignore]
    """Has the arguments of trl.SFTTrainer, and takes Batches as trainer.Trainer does."""

    router_aux_loss_coef: float

    def __init__(self, *args: Any, one_pass: bool = False, **kwargs: Any) -> None:
        given = inspect.signature(trl.SFTTrainer).bind(*args, **kwargs).arguments
        batches = given.get("train_dataset")
        self._stand_in = None
        if isinstance(batches, Batches):
            refuse_data_options(given)
            # TRL accepts only the classes of the package datasets, and looks at the first row.
            self._stand_in = datasets.Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})
            given["train_dataset"] = self._stand_in
        super().__init__(**given, one_pass=one_pass)
        if isinstance(batches, Batches):
            self.train_dataset = batches

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, Batches) or dataset is self._stand_in:
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)

    def _reject_skip_prepare_without_labels(self, by_name: Any, *args: Any) -> None:
        others = {name: data for name, data in by_name.items() if not isinstance(data, Batches)}
        super()._reject_skip_prepare_without_labels(others, *args)

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        """TRL would average in a 0 for a batch that has no label on any rank, such as a copy."""
        result = super().compute_loss(*args, **kwargs)
        metrics = self._metrics["train" if self.model.training else "eval"]
        names = "entropy", "mean_token_accuracy"
        if all(metrics.get(name, [])[-1:] == [0] for name in names):
            for name in names:
                metrics[name].pop()
                if not metrics[name]:
                    del metrics[name]
        return result

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not inputs.keys() & {"attention_mask", "position_ids"}:  # TRL counts tokens by them
            inputs = inputs | {"position_ids": positions(inputs)}
        return super().training_step(model, inputs, *args, **kwargs)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        """TRL adds the router's loss itself. On Batches it is only logged, as eval_aux_loss."""
        coefficient = self.router_aux_loss_coef
        self.router_aux_loss_coef = coefficient if self._evaluation is None else 0.0
        try:
            return super().prediction_step(*args, **kwargs)
        finally:
            self.router_aux_loss_coef = coefficient


def refuse_data_options(given: dict[str, Any]) -> None:
    for name, instead in DATA_OPTIONS.items():
        value = given.get(name, getattr(given.get("args"), name, None))
        if value and value != getattr(trl.SFTConfig, name, None):
            raise ValueError(f"{name} has no effect on Batches; leave it out, and use {instead}")
