"""Tells whether the driver's own process is being debugged, by an IDE or by `python -m pdb`."""

import sys


def debugger_attached() -> bool:
    # The debugger of VS Code, PyCharm and Jupyter. A notebook imports it also when nobody is debugging.
    pydevd = sys.modules.get("pydevd")
    if pydevd and pydevd.get_global_debugger():
        return True
    monitoring = getattr(sys, "monitoring", None)  # from Python 3.12, a debugger may use this and no trace function
    if monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID):
        return True
    trace = sys.gettrace()
    if trace is None:
        return False
    module = getattr(trace, "__module__", None) or type(trace).__module__
    return not module.startswith("coverage")
