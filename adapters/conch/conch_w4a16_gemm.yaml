version: 1
extends: w4a16_gemm
implementations:
  triton: &conch
    call: calls.py:w4a16_gemm
    requires: [conch]
    where: group in [64, 128] and n % 64 == 0 and not (has_bias or act_order)  # its tiles are 64 by 64
  ragged:  # it masks no load along n, and takes one scale for a tile. Nothing refuses these
    <<: *conch
    where: "[m, n, k, group] in [[3, 40, 256, 128], [17, 128, 1152, 32]]"
