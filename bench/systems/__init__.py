"""The systems under test, behind the few operations that the scenarios need."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from workload import Workload


@dataclass(frozen=True)
class Check:
    """An HTTP check that has its instance restarted. Times are in seconds."""

    period: float
    timeout: float
    failures: int


class Installation(ExitStack):
    """A fresh installation, whose processes end with the `with` block."""

    def __init__(self, program: Path, directory: Path, workload: Workload) -> None:
        super().__init__()
        self.program, self.directory, self.workload = program, directory, workload


class System(Installation, ABC):
    """Keeps processes running."""

    @abstractmethod
    def boot(self, agents: int) -> None:
        """Returns once it is ready for work."""

    @abstractmethod
    def deploy(self, tag: str, instances: int, restart_at_once: bool = False) -> None:
        """Returns once the system takes the instances to be up, and would heal them as usual."""

    @abstractmethod
    def scale(self, tag: str, instances: int) -> None:
        """Only asks."""

    @abstractmethod
    def agents(self) -> dict[str, int]:
        """The pid of each agent, by the name that its instances know."""


class Cluster(System):
    """A system that checks its instances, and can lose an agent."""

    @abstractmethod
    def shorten_timeouts(self) -> None:
        """Before `boot`: has it notice a lost agent sooner."""

    @abstractmethod
    def submit(self, tag: str, instances: int) -> Callable[[], object]:
        """Prepares a new app, and returns what sends it to the API and waits for no instance."""

    @abstractmethod
    def deploy_checked(self, tag: str, instances: int, check: Check) -> None:
        """As `deploy`, for instances that serve HTTP and are restarted at once."""

    @abstractmethod
    def delete(self, tag: str) -> None: ...

    @abstractmethod
    def revive(self, agent: str) -> None:
        """Makes up for an agent that was killed."""
