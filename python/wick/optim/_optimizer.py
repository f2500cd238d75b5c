"""The class Optimizer: groups of parameters, and their state as a dict."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _graphs
from .._tensor import Tensor

Group = dict[str, Any]
States = dict[Tensor, dict[str, Any]]


class Optimizer:
    """A subclass defines `step`, and keeps what it needs for a parameter in `state[parameter]`."""

    def __init__(self, params: Iterable[Any], defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not one tensor")
        given = list(params)
        if not given:
            raise ValueError("the optimizer got no parameters")

        self.defaults = defaults
        self.state: States = defaultdict(dict)
        self.param_groups: list[Group] = []
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [each for group in self.param_groups for each in group["params"]]

    def _check_group(self, group: Group) -> None:
        """Raises for settings that cannot be."""

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters need an order that is the same in every run, which a set lacks")

        group = {**self.defaults, **param_group, "params": [given] if isinstance(given, Tensor) else list(given)}
        if group["params"] and all(isinstance(each, tuple) for each in group["params"]):
            group["param_names"], group["params"] = map(list, zip(*group["params"], strict=True))
        for each in group["params"]:
            if not isinstance(each, Tensor):
                raise TypeError(f"an optimizer takes tensors, not {type(each).__name__}")
            if not each.is_leaf:
                raise ValueError("cannot optimize a tensor that is not a leaf")
        if not set(group["params"]).isdisjoint(self._parameters()):
            raise ValueError("some parameters are in more than one group")

        self._check_group(group)
        param_group.update(group)
        self.param_groups.append(param_group)
        _graphs.trained.update({id(each): each for each in group["params"]})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif parameter.grad is not None:
                    parameter.grad.zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """The tensors are the optimizer's own, and no copies."""
        places = {each: place for place, each in enumerate(self._parameters())}
        groups = [{**group, "params": [places[each] for each in group["params"]]} for group in self.param_groups]
        states = {places[each]: dict(state) for each, state in self.state.items() if each in places}
        return {"state": states, "param_groups": groups}

    def _state_loader(self, states: States) -> Callable[[], None]:
        def own(parameter: Tensor, name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return copy.deepcopy(value)
            return value.clone() if name == "step" else value.to(parameter.device, copy=True)

        copies = {each: {name: own(each, name, v) for name, v in state.items()} for each, state in states.items()}
        return lambda: setattr(self, "state", defaultdict(dict, copies))

    def _loader(self, state_dict: Mapping[str, Any]) -> Callable[[], None]:
        """Checks a state, and returns what loads it."""
        saved = copy.deepcopy(state_dict["param_groups"])
        sizes, needed = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if sizes != needed:
            raise ValueError(f"the state has groups of {sizes} parameters, and the optimizer has {needed}")

        places = [place for group in saved for place in group.pop("params")]
        for group in saved:
            self._check_group({**self.defaults, **group})
        pairs = zip(self._parameters(), places, strict=True)
        load_states = self._state_loader(
            {each: state_dict["state"][at] for each, at in pairs if at in state_dict["state"]}
        )

        def load() -> None:
            for group, settings in zip(self.param_groups, saved, strict=True):
                group.update(settings)
            load_states()

        return load

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._loader(state_dict)()

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"
