"""What is measured. Each scenario runs on one system at a time, and returns its samples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from checking import checks, hang, storm
from crashes import crash, large
from footprint import idle, node
from losses import busy, loss, tuned
from pushes import push, submit
from report import Samples
from scale.answers import answers
from scale.costs import deas, growth, manager, million
from scale.wide import wide
from traffic import router


@dataclass(frozen=True)
class Scenario:
    run: Callable[[Any, int], Samples]
    systems: tuple[str, ...]
    rounds: int
    boots_each_round: bool = False
    """Memory is only comparable on a system that has done nothing else."""
    needs_fleet: bool = False
    fewer: Mapping[str, int] = field(default_factory=dict)
    """The rounds of a peer that takes long over each."""


SCENARIOS = {
    "crash": Scenario(
        crash, ("upkeep", "nomad", "supervisord"), rounds=100, fewer={"nomad": 20, "supervisord": 5}
    ),
    "large": Scenario(large, ("upkeep",), rounds=5),
    "submit": Scenario(submit, ("upkeep", "nomad"), rounds=10),
    "loss": Scenario(loss, ("upkeep", "nomad"), rounds=5),
    "tuned": Scenario(tuned, ("upkeep", "nomad"), rounds=5, fewer={"nomad": 3}),
    "busy": Scenario(busy, ("upkeep",), rounds=10),
    "node": Scenario(node, ("upkeep", "supervisord"), rounds=3, boots_each_round=True),
    "idle": Scenario(idle, ("upkeep", "nomad"), rounds=1),
    "hang": Scenario(hang, ("upkeep", "nomad"), rounds=10),
    "checks": Scenario(checks, ("upkeep", "nomad"), rounds=1),
    "storm": Scenario(storm, ("upkeep",), rounds=1, boots_each_round=True),
    "router": Scenario(router, ("upkeep", "traefik", "nginx"), rounds=3),
    "push": Scenario(push, ("upkeep",), rounds=3, boots_each_round=True),
    "answers": Scenario(answers, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "manager": Scenario(manager, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "million": Scenario(million, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "deas": Scenario(deas, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "wide": Scenario(wide, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
    "growth": Scenario(growth, ("upkeep",), rounds=1, boots_each_round=True, needs_fleet=True),
}
# Those behind the table of targets in docs/performance.md, and its plot.
TARGETS = (
    "crash",
    "large",
    "submit",
    "node",
    "tuned",
    "busy",
    "idle",
    "manager",
    "million",
    "deas",
    "growth",
)
