# Verbs and prepositions.
# See contrasts.py for the notation of bars, commas and stars. Other values are words separated by spaces.

proximity: next to, beside, *near, *by, *close to, *alongside, *along, *at, *against

# "{proximity}" stands for the words above.
spatial_prepositions:
  - on, on top of, *atop, *upon, *onto, *over, *in, *at | under, *underneath, *beneath, *below | {proximity} | behind
  - above, *over | under, below, *underneath, *beneath
  - in front of, *before, *near, *by, *at | behind, *in back of, *near, *by, *at | inside
  - in, inside, *inside of, *within, *into, *on, *on top of, *at | outside, *outside of, {proximity} | behind | under
  - "{proximity}, *behind | inside"
  - "{proximity}, *in front of | inside"
  - "*down, *along | across"
  - up | down
  - toward, *towards, *to, *into | away from, *from, *out of
  - into, *in | out of
  - onto, *on | off

distance_antonyms:
  next to: far from
  beside: far from
  near: far from
  close to: far from

# Nouns for which "up" and "down" contradict each other, unlike "street".
slope_nouns: hill slope mountain hillside stair step staircase ramp ladder

# Verbs with no object. This table and the next two list verbs in their -ing form.
intransitive_verbs:
  - sitting, *resting, *perching, *riding, *kneeling, *crouching, *squatting
    | standing, *posing, *waiting, *grazing, *walking, *leaning, *perching
    | lying, *laying, sleeping, *resting, *napping, *lounging | jumping, *leaping, *running, *playing
  - walking, *strolling, *hiking, *standing, *grazing | running, *racing, *jogging, *playing | sitting | lying, *laying
  - running, *racing, *jogging, *playing | sitting | sleeping, lying | standing
  - flying, *soaring | landing
  - skiing | snowboarding | walking | sledding
  - surfing | swimming | rowing
  - skateboarding, *skating | walking | cycling
  - swimming, *floating | standing | jumping
  - smiling, *laughing | frowning | crying
  - driving, *traveling, *moving, *going | parking
  - "*eating, *grazing, *drinking | sleeping | running"
  - "*talking, *working, *cooking, *reading | sleeping | dancing"

transitive_verbs:
  - riding, *driving | pushing | carrying | washing | repairing | pulling
  - "*holding, *carrying, *swinging, *using | dropping | throwing | kicking"
  - throwing, *tossing, *pitching, *serving | catching, *chasing | kicking, *hitting | dropping
  - "*hitting, *swinging | catching | dropping"
  - eating, *biting, *enjoying, *holding | cutting, *slicing | cooking, making, *preparing, *baking | throwing | selling
  - "*drinking, *holding | pouring | spilling"
  - "*wearing | holding, carrying"
  - pulling, *towing, *dragging | pushing
  - feeding, *petting, *touching | riding | chasing | washing
  - "*flying | carrying | repairing"
  - "*playing | watching"
  - "*watching, *reading, *using | carrying | repairing | cleaning"
  - opening | closing
  - entering, *boarding, *approaching | leaving, *exiting
  - "*hugging, *kissing, *holding | pushing | chasing"
  - "*climbing | painting"

# Verbs that accept almost any object.
generic_transitive_verbs: dropping throwing pushing washing carrying repairing

# Prepositions that may stay true when their head and tail are exchanged.
symmetric_prepositions: [next to, beside, near, nearby, by, close to, alongside, along, with, without, across from,
  opposite, among, against, of, far from, away from, side by side with, for]

# Verbs that make a symmetric preposition asymmetric: "covered with" is not symmetric.
asymmetric_verbs: fill cover top load decorate make surround pull hold lean wait

symmetric_verbs: touch meet hug kiss face fight embrace marry talk chat shake match border attach connect greet join
  pass hook link

# The preposition that keeps a relation true when its head and tail are exchanged.
converse_prepositions:
  in front of: behind
  behind: in front of
  above: below
  below: above
  under: above
  beneath: above
  underneath: above
  over: below
  next to: next to
  beside: beside
  near: near
  close to: close to
  alongside: alongside
  across from: across from
