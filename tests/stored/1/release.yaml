version: 1
specs: [double.yaml]
devices: {cpu: ["cpu"]}
waivers:
  - {cases: "*/n=4,*", check: accuracy, reason: Wrong on purpose, expires: 9999-12-31}
