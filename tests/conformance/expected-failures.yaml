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
