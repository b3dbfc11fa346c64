"""Pair the classes of a data set with those of a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tiledet.datasets import Dataset
from tiledet.errors import SettingError
from tiledet.labels import UNUSED, fold_name, group_of, select_classes
from tiledet.wording import format_first


class Pairing(NamedTuple):
    names: tuple[str, ...]  # the classes that are scored
    of_label: dict[str, str]  # the scored class of each class in the labels that has one
    of_model: dict[str, str]  # and of each class of the model
    unmatched: tuple[str, ...]  # classes that have objects in the labels, and that the model lacks


def pair_classes(
    dataset: Dataset, model_names: Sequence[str], rename: Mapping[str, str], wanted: Iterable[str] | None
) -> Pairing:
    """Equal names pair. Else the wider class is scored: one side's `car` is the other's `vehicle`."""
    if unknown := [name for name in rename if name not in dataset.names]:
        raise SettingError(f"Cannot rename {unknown[0]!r}: the labels have {format_first(dataset.names)}.")
    known = {fold_name(name): name for name in model_names if name != UNUSED}
    known = {group: group for name in known if (group := group_of(name))} | known
    of_label = {}
    for name in dataset.names:
        new_name = rename.get(name, name)
        # A model that knows cars and buses has no class for vans, though they are all vehicles.
        groups = dataset.supercategories.get(name), group_of(new_name)
        wider = [each for each in groups if each and each in model_names]
        if key := next((key for key in map(fold_name, [new_name, *wider]) if key in known), None):
            of_label[name] = known[key]
    labelled = [name for name, count in zip(dataset.names, dataset.count_objects(), strict=True) if count]
    if not any(name in of_label for name in labelled or dataset.names):
        raise SettingError(
            f"No class of the labels ({format_first(labelled or dataset.names)}) is one of the model's "
            f"({format_first(model_names)}). Pair them with --rename LABEL=CLASS, or choose another model."
        )
    chosen = range(len(model_names)) if wanted is None else sorted(select_classes(model_names, wanted))
    scored = set(of_label.values())
    of_model = {
        name: found
        for name in (model_names[index] for index in chosen)
        if (found := name if name in scored else group_of(name)) in scored
    }
    names = tuple(name for name in dict.fromkeys(of_label.values()) if name in of_model.values())
    if not names:
        raise SettingError(f"The labels have none of the chosen classes. They have {format_first(labelled)}.")
    return Pairing(names, of_label, of_model, tuple(name for name in labelled if name not in of_label))
