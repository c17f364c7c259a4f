"""What each role has learned so far. A state never changes: training makes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from reasonray.core.records import Policy
from reasonray.driver.series import Series
from reasonray.store.manifests import Stage


@dataclass(frozen=True)
class RoleState:
    policy: Policy  # its latest weights
    origin: Policy  # what `train.start: fresh` goes back to
    examples: tuple[Stage, ...] = ()  # the select stages of all rounds so far
    steps: int = 0  # of the optimiser, in all its training
    series: Series | None = None  # the one that made `policy`, and that a later round may go on with

    def after(self, trained: Stage) -> Self:
        assert trained.training
        steps = self.steps + len(trained.training.losses)
        return replace(self, policy=trained.training.policy, steps=steps, series=None)


def starting_from(policies: Mapping[str, Policy]) -> dict[str, RoleState]:
    return {role: RoleState(policy, origin=policy) for role, policy in policies.items()}


def policies_of(states: Mapping[str, RoleState]) -> dict[str, Policy]:
    return {role: state.policy for role, state in states.items()}
