name: Bug
description: A wrong answer, a crash, a fallback to slower kernels, or a start that fails
body:
  - type: markdown
    attributes:
      value: For a vulnerability, follow SECURITY.md instead. Take keys and private text out of what you paste.
  - type: textarea
    id: what
    attributes:
      label: What happened, and what did you expect?
      description: Give the command, and the smallest request or file that shows it.
    validations:
      required: true
  - type: textarea
    id: log
    attributes:
      label: What hunch printed
      description: Standard error from the start on. If the server runs, add the response of `/v1/info`.
      render: text
    validations:
      required: true
  - type: textarea
    id: selftest
    attributes:
      label: The output of `hunch selftest`
      description: It checks every kernel on your card against the CPU, and needs no model. Leave this empty if you use no GPU, or hunch did not build.
      render: text
  - type: textarea
    id: machine
    attributes:
      label: Version and machine
      description: The output of `hunch --version` (or the commit), `uname -m` and `nvidia-smi`, and the Linux distribution.
      render: text
    validations:
      required: true
