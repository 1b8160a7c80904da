_variables: dict[str, dict[str, object]] = {}


def _switch_variables(from_agent: str, to_agent: str) -> None:
    """Gives the cells of each agent their own variables, as they had in hakase."""
    shared = {"In", "Out", "get_ipython", "exit", "quit", "open"}
    own = [name for name in globals() if not name.startswith("_") and name not in shared]
    _variables[from_agent] = {name: globals().pop(name) for name in own}
    globals().update(_variables.get(to_agent, {}))
