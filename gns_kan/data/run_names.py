"""How messages and reports name a trajectory's run."""

from gns_kan.data.trajectory import Trajectory


def describe_parameters(trajectory: Trajectory) -> str:
    """Such as "friction = 0.3, sand = fine"."""
    values = {
        name: value if isinstance(value, str) else f"{value:.10g}" for name, value in trajectory.parameters.items()
    }
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def describe_run(trajectory: Trajectory) -> str:
    """On one line, such as "test/run03 (friction = 0.3)". Empty if it has neither a name nor parameters."""
    parameters = describe_parameters(trajectory)
    text = f"{trajectory.run} ({parameters})" if trajectory.run and parameters else trajectory.run or parameters
    return "".join(letter if letter.isprintable() else " " for letter in text)


def with_run(name: str, trajectory: Trajectory) -> str:
    """The `name` of a trajectory or of its rollout, and then its run, if that is known."""
    run = describe_run(trajectory)
    return f"{name}, {run}" if run else name
