# The scenarios of the official MCP conformance suite that hakase is known to fail. An entry that passes fails the run.
client:
  # This wants a tool's schema passed on unchanged. hakase gives the model a plain object, since providers refuse a
  # request whose tool has `$schema`, `allOf` or `if` at its top level. The server still checks the arguments.
  - json-schema-2020-12-preservation

  # These optional extensions sign in a machine, or go through a company's identity provider. hakase signs in a person
  # with a browser, and takes any other token in a server's "headers".
  - auth/client-credentials-basic
  - auth/client-credentials-jwt
  - auth/enterprise-managed-authorization
  - auth/wif-jwt-bearer

  # This optional extension binds a token to a key. hakase sends bearer tokens.
  - auth/dpop
  - auth/dpop-nonce

server:
  # These call tools that the suite expects a test server to have, such as `test_simple_text`. hakase has only its own.
  - tools-call-simple-text
  - tools-call-image
  - tools-call-audio
  - tools-call-embedded-resource
  - tools-call-mixed-content
  - tools-call-with-logging
  - tools-call-error
  - tools-call-with-progress
  - tools-call-sampling
  - tools-call-elicitation
  - json-schema-2020-12
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - http-custom-header-server-validation
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
  - server-stateless:sep-2575-server-no-log-without-loglevel

  # These need such tools to start a task. mcp_client.js drives a real one with the official client instead.
  - tasks-lifecycle
  - tasks-wire-fields
  - tasks-request-state-removal
  - tasks-required-task-error
  - tasks-capability-negotiation:sep-2663-server-rejects-undeclared-client
  - tasks-capability-negotiation:tasks-per-request-meta-opt-in
  - tasks-dispatch-and-envelope:tasks-server-directed-creation-no-hint
  - tasks-dispatch-and-envelope:sep-2663-legacy-task-param-ignored
  - tasks-dispatch-and-envelope:tasks-immediate-result-shortcut
  - tasks-dispatch-and-envelope:tasks-result-type-complete-on-non-task-responses
  - tasks-dispatch-and-envelope:sep-2663-durable-create-strong-consistency
  - tasks-request-headers:tasks-headers-tolerate-mcp-method-on-tools-call
  - tasks-request-headers:sep-2663-routing-headers-accepted-on-tasks-get
  - tasks-request-headers:sep-2663-server-rejects-mismatched-mcp-name-on-tasks-get

  # These need such tools to ask the caller for input. hakase never does: a request goes to the user's inbox.
  - tasks-mrtr-input
  - tasks-mrtr-composition
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-missing-input-response
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - input-required-result-ignore-extra-params

  # hakase declares no resources, logging or completions, and answers that it has no such method.
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe
  - sep-2164-resource-not-found
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
  - logging-set-level
  - completion-complete

  # A skill's prompt is text.
  - prompts-get-embedded-resource
  - prompts-get-with-image

  # These warn that there is no session id. Sessions are optional, and hakase keeps none, so that a restart costs nothing.
  - server-sse-polling
  - server-sse-multiple-streams:server-sse-multiple-streams-session
