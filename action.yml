name: hakase
description: Runs a task with hakase, and posts its answer and its report

inputs:
  prompt:
    description: The task
    required: true
  arguments:
    description: Further arguments of `hakase run`, one on each line, such as --verify=cargo test
    default: ""
  version:
    description: The tag of the release to install, or latest. With "installed", the hakase on PATH is used
    default: latest
  comment:
    description: Whether to post the report on the pull request or the issue too, and not only in the job's summary
    default: "true"
  github-token:
    description: The token that downloads the release and posts the comment. The agent never gets it
    default: ${{ github.token }}

outputs:
  exit-code:
    description: The exit code of `hakase run`, which is 0 if the task has completed
    value: ${{ steps.task.outputs.exit-code }}
  answer-file:
    description: The path of a file that holds the answer
    value: ${{ steps.task.outputs.answer-file }}
  report-file:
    description: The path of a file that holds the answer and the report, in Markdown
    value: ${{ steps.task.outputs.report-file }}

# Inputs reach the script only as variables, so that no text of an issue can become a command.
runs:
  using: composite
  steps:
    - name: Install hakase
      if: inputs.version != 'installed'
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.github-token }}
        RELEASE_REPOSITORY: ${{ github.action_repository || github.repository }}
        RELEASE_TAG: ${{ inputs.version }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
    - name: Run the task
      id: task
      shell: bash
      env:
        TASK_PROMPT: ${{ inputs.prompt }}
        TASK_ARGUMENTS: ${{ inputs.arguments }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" run'
    - name: Post the report
      if: ${{ !cancelled() && steps.task.outputs.report-file && inputs.comment == 'true' && (github.event.pull_request.number || github.event.issue.number) }}
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.github-token }}
        ISSUE_NUMBER: ${{ github.event.pull_request.number || github.event.issue.number }}
        REPORT_FILE: ${{ steps.task.outputs.report-file }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" post'
