name: urnic
description: Gives a job an RDMA adapter in a fabric of its own, with no root or hardware.

inputs:
  package:
    description: The path of a urnic tarball. Without one, urnic is built from the action's source.
    default: ""
  run:
    description: A Bash script to run with the adapter. Later steps can also use `urnic run`.
    default: ""
  options:
    description: Options of `urnic run` for that script, separated by spaces.
    default: ""

runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/github-action"'
      env:
        INPUT_PACKAGE: ${{ inputs.package }}
        INPUT_RUN: ${{ inputs.run }}
        INPUT_OPTIONS: ${{ inputs.options }}
