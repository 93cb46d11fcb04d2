version: 1
extends: fp8_quantize
implementations:
  by_group: &gems
    call: calls.py:quantize
    requires: [flag_gems]
    min_capability: 8.9
    where: scaling == 'group' and fusion == 'none' and quant_dtype != int8
  act_quant: {<<: *gems, call: calls.py:act_quant, where: scaling == 'group' and fusion == 'none' and quant_dtype == float8_e4m3fn}
