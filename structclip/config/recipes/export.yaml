# The default without KEE or grounding, so that all it learns lies in the towers that `structclip export` writes.
kee: {weight: 0}
grounding: {enabled: false}
