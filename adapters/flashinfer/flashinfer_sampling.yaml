version: 1
extends: sampling
implementations:
  cuda: {call: calls.py:sample, requires: [flashinfer]}
  joint: {call: selection.py:sample_jointly, requires: [flashinfer], params: {joint: true}}
