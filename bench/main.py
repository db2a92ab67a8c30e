"""Measures upkeep beside its peers, in one run on one machine."""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

import sandbox
from report import Results, Samples, table
from scenarios import SCENARIOS, TARGETS, Scenario
from systems import Installation
from systems.nomad import Nomad
from systems.proxies import Nginx, Traefik
from systems.supervisord import Supervisord
from systems.upkeep import Upkeep
from workload import Workload

SYSTEMS: dict[str, type[Installation]] = {
    "upkeep": Upkeep,
    "nomad": Nomad,
    "supervisord": Supervisord,
    "traefik": Traefik,
    "nginx": Nginx,
}


def parse_arguments() -> argparse.Namespace:
    scenarios = "".join(f"\n  {name:8} {each.run.__doc__}" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=f"{__doc__}\n\nscenarios:{scenarios}",
        epilog="Set UPKEEP, FLEET, NOMAD or TRAEFIK to use a binary that you already have.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    usual = f"or `all`. Default, the table of targets: {' '.join(TARGETS)}"
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=usual)
    parser.add_argument("--only", action="append", choices=SYSTEMS, help="can be repeated")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: each scenario's own")
    # bench/run asks which systems to install, and then says where they are.
    parser.add_argument("--list-systems", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--program", action="append", default=[], help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.scenarios = list(SCENARIOS) if args.scenarios == ["all"] else args.scenarios or TARGETS
    if unknown := set(args.scenarios).difference(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}; choose from {', '.join(SCENARIOS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def systems_for(args: argparse.Namespace) -> list[str]:
    wanted = {system for name in args.scenarios for system in SCENARIOS[name].systems}
    wanted.intersection_update(args.only or SYSTEMS)
    if "nomad" in wanted and not sandbox.confines_cgroups():
        print("Leaving out Nomad, whose cgroups we can confine only on v1.", file=sys.stderr)
        wanted.remove("nomad")
    return [system for system in SYSTEMS if system in wanted]


def measure(scenario: Scenario, rounds: int, system: str, program: Path, scratch: Path) -> Samples:
    samples: Samples = {}
    for rounds_this_boot in [1] * rounds if scenario.boots_each_round else [rounds]:
        directory = Path(tempfile.mkdtemp(prefix=system, dir=scratch))
        directory.chmod(0o755)
        with SYSTEMS[system](program, directory, Workload(directory)) as installation:
            for what, values in scenario.run(installation, rounds_this_boot).items():
                samples.setdefault(what, []).extend(values)
    return samples


def main() -> None:
    args = parse_arguments()
    if args.list_systems:
        systems = systems_for(args)
        needs_fleet = any(SCENARIOS[name].needs_fleet for name in args.scenarios)
        print(*systems, *["fleet"] * (needs_fleet and "upkeep" in systems))
        return
    programs = dict(each.split("=", 1) for each in args.program)
    scratch = sandbox.enter()
    os.umask(0o022)

    results: Results = {}
    failed = []
    for name in args.scenarios:
        scenario = SCENARIOS[name]
        for system in filter(programs.__contains__, scenario.systems):
            print(f"{name}: {system}, at load {os.getloadavg()[0]:.1f}", file=sys.stderr)
            rounds = args.rounds or scenario.fewer.get(system, scenario.rounds)
            try:
                samples = measure(scenario, rounds, system, Path(programs[system]), scratch)
            except Exception:  # the other figures are still worth having
                traceback.print_exc()
                failed.append(f"{name} on {system}")
                continue
            for what, values in samples.items():
                results.setdefault(what, {})[system] = values

    print(f"\n{table(results, list(programs))}\n\nMeasured on {os.cpu_count()} cores.")
    if failed:
        sys.exit(f"These did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
