# yaml-language-server: $schema=../schemas/policy.json
version: 1
specs: [../specs]
# The Ascend kernel has not run on an NPU, so it is left out, and the verdict counts it as such.
cases: ["*/cuda/*", "*/triton/*", "*/cute/*"]
evidence: hardware
