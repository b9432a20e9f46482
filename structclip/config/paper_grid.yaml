# The ablations of Structure-CLIP (arXiv 2305.06152), as changes to the paper recipe.
negatives and KEE:
  none, no KEE: {batch.negatives: 0, kee.weight: 0}
  none, KEE: {batch.negatives: 0}
  random, no KEE: {batch.kinds: {swap_random: 1}, kee.weight: 0}
  random, KEE: {batch.kinds: {swap_random: 1}}
  semantic, no KEE: {kee.weight: 0}
  semantic, KEE: {}
KEE layers:
  "1": {kee.layers: 1}
  "6": {kee.layers: 6}
  "12": {kee.layers: 12}
KEE weight:
  "0": {kee.weight: 0}
  "0.01": {kee.weight: 0.01}
  "0.2": {kee.weight: 0.2}
  "2": {kee.weight: 2}
triple:
  concatenation: {kee.triple: concatenation}
  h + r + t: {kee.triple: sum}
  h + r - t: {kee.triple: translation}
