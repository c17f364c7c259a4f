"""Runs model-written Python in confined processes. docs/code.md says what that does and does not protect.

Running a program: `client` asks a fork server (`server`) for a process, which `confine` restricts.

Testing a program takes two such processes, so that it cannot reach what judges it. `checker` runs the tests in one,
through the proxies of `remote`, and `service` runs the program in the other. `values` is the channel between them.
"""
