version: 1
specs: [gated.yaml]
require_checks: [grad]
waivers:
  - {cases: "*/listed/rows=2,n=4,*", check: [accuracy, grad], reason: Wrong on purpose, expires: 9999-12-31}
