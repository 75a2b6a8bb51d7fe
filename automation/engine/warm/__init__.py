"""Spares each run the imports of its program and of our provider, by forking a process that has made them.

    the runner ── pulumi ── a stub ···· socket ···· a fork ── the warm process ── the runner

`process` starts the warm process, and has Pulumi take `launcher` for Python. That runs the `stub`, which
hands its arguments, environment, folder and standard streams to a fork of the `server`.

- The warm process holds no secret. It is started without the runner's environment, and it forks before
  anything is read from a connection. So nothing of one run can reach another.
- Pulumi and the runner know only the stub. It passes signals on, and each of the two ends with the other.
- If no fork answers, the stub becomes a new Python, so the warm process is never needed.
"""
