# Objects, by category.
# See contrasts.py for the notation of bars, commas and stars. Other values are words separated by spaces.

# members: nouns that can replace each other. A noun that several categories list belongs to the first.
# hypernyms: words that can refer to any member.
# salient_attributes: attributes that few members have, and that a caption would mention.
# is_portable: whether a caption can add another member to the scene: true (the default) for a dog, false for a beach.
categories:
  person:
    members: man, *guy, *gentleman, *male, *businessman, *father, *dad, *boy
      | woman, *lady, *female, *mother, *mom, *girl
    hypernyms: person adult player skier surfer snowboarder skateboarder skater rider biker cyclist motorcyclist batter
      catcher pitcher umpire worker chef cook officer student teenager teen couple family friend crowd group team
      someone he she they spectator passenger pedestrian tourist hiker climber athlete individual child kid
    salient_attributes: bearded tattooed masked barefoot elderly bald blindfolded costumed muddy crying red-haired
      shirtless
  child:
    members: boy, *son, *child, *kid, *toddler | girl, *daughter, *child, *kid, *toddler
    hypernyms: baby infant
    salient_attributes: masked barefoot blindfolded costumed muddy crying red-haired freckled
  pet:
    members: dog, puppy, *terrier, *poodle, *retriever, *bulldog, *greyhound | cat, kitten, *kitty | rabbit, *bunny
      | monkey | fox | squirrel
    hypernyms: animal pet
    salient_attributes: spotted muddy wet striped sleeping yawning shaggy skinny
  animal:
    members: horse, pony, *foal | cow, *bull, *calf, *cattle, *ox | sheep, lamb, *ram | goat | elephant | giraffe
      | zebra | bear, *polar bear, *cub | deer, *antelope, *gazelle | pig | camel | lion | donkey | rhino
    hypernyms: animal herd livestock
    salient_attributes: muddy wet sleeping skinny injured albino
  bird:
    members: duck, *goose, swan | pigeon, *dove | seagull, *gull | parrot, *parakeet | owl | chicken | eagle, *hawk
      | *bird | squirrel | butterfly
    hypernyms: bird animal
    salient_attributes: spotted striped wet sleeping yellow blue red
  vehicle:
    members: car, taxi, *suv, *van, *jeep | truck, *fire truck, *pickup truck, *van | bus, *school bus
      | train, tram, *trolley, *locomotive, *subway | motorcycle, scooter, *motorbike, *bike, *dirt bike, *moped
      | bicycle, *bike | tractor | carriage, *wagon, *cart | boat, *ship, sailboat, canoe, *kayak, *raft
      | airplane, plane, *jet, *aircraft, *jetliner, *airliner | helicopter
    hypernyms: vehicle traffic
    salient_attributes: pink purple orange yellow striped rusty muddy wrecked vintage graffiti-covered miniature dented
  board:
    members: skateboard | surfboard, *boogie board | snowboard | *ski | sled | scooter | bicycle, *bike | unicycle
    hypernyms: board
    salient_attributes: pink purple orange yellow striped broken checkered glittery spotted
  toy:
    members: frisbee, *disc | ball, soccer ball, football, basketball, tennis ball, *baseball | kite, *parachute
      | balloon | teddy bear, *stuffed animal | doll | stick, *branch | flag | umbrella, *parasol
    hypernyms: toy
    salient_attributes: pink purple orange yellow striped torn polka-dotted glowing checkered muddy
  bat:
    members: tennis racket, racket, *racquet, *tennis racquet | baseball bat, bat | golf club | hockey stick | paddle
      | broom
    salient_attributes: pink purple broken golden striped cracked
  game:
    members: tennis | baseball, *softball | soccer, *football | basketball | golf | volleyball | hockey
    hypernyms: game sport
    is_portable: false
  dish:
    members: pizza, *pie | sandwich, burger, *hamburger, *sub | hot dog, *hotdog, *sausage
      | cake, cupcake, *birthday cake, muffin | donut, *doughnut, *pastry, bagel | cookie | salad | soup, *stew
      | pasta, *noodle | rice | steak, *meat, *beef | bread, *toast, *bun | egg | taco | pancake | cheese | bacon
      | *fry, *french fry
    hypernyms: food meal dish dessert snack lunch dinner breakfast
    salient_attributes: burnt half-eaten moldy frozen heart-shaped tiny
  produce:
    members: banana | apple | orange, *tangerine | pear | strawberry, *berry | grape | lemon, *lime | pineapple | peach
      | watermelon | broccoli | carrot | tomato | potato | onion | mushroom | pepper | lettuce, *spinach | corn
      | cucumber | olive
    hypernyms: fruit vegetable veggie food produce topping
    salient_attributes: rotten peeled sliced bruised frozen grilled
  drink:
    members: wine, *champagne | beer | coffee, tea | milk | juice, *soda
    hypernyms: drink beverage
    salient_attributes: spilled iced steaming
  vessel:
    members: plate, *platter, *dish, tray | bowl, *dish | cup, mug, *glass, *wine glass | bottle, jar
      | pan, pot, *skillet | basket | box | vase, *pot | bucket
    hypernyms: container
    salient_attributes: pink purple orange yellow striped cracked chipped golden floral square wooden
  tool:
    members: knife | fork | spoon | *scissors | toothbrush, *brush | comb, hairbrush | pencil | hammer | spatula
      | hair dryer
    hypernyms: utensil tool
    salient_attributes: pink golden rusty broken wooden bent purple
  device:
    members: laptop, *computer, *notebook | phone, cellphone, *smartphone, *telephone, *iphone | tablet | camera
      | television, tv, *monitor, *screen, *computer | remote, *remote control, *controller, *game controller | keyboard
      | *mouse | book, *notebook, magazine, newspaper | printer | radio | guitar | microphone
    hypernyms: device electronics
    salient_attributes: pink red broken cracked vintage dusty golden purple
  furniture:
    members: couch, sofa, *chair | bed, *mattress | chair, stool, *seat, *armchair | bench, *park bench, *seat
      | table, desk, *counter, *countertop, *dining table, *coffee table | shelf, *bookshelf, *bookcase
      | dresser, *cabinet | *floor, rug, *carpet | piano
    hypernyms: furniture
    salient_attributes: pink purple orange yellow striped broken antique dusty floral checkered
  appliance:
    members: refrigerator, fridge | oven, stove | microwave | toaster | dishwasher | blender | washing machine | *sink
    hypernyms: appliance
    salient_attributes: red pink rusty broken vintage yellow dented blue
  fixture:
    members: toilet, urinal | *sink | bathtub, *tub, *bath tub, *shower | washing machine
    salient_attributes: pink black cracked golden blue broken green
  decor:
    members: clock | mirror | painting, *picture, *poster | lamp, *light | candle | statue, *sculpture
      | plant, flower, *rose | pillow, *cushion | blanket, towel
    hypernyms: decoration
    salient_attributes: broken antique golden purple striped dusty heart-shaped
  bag:
    members: suitcase, *luggage, *bag, briefcase | backpack, *bag | purse, handbag, *bag | box | basket | umbrella
    salient_attributes: pink purple orange yellow striped torn floral polka-dotted leather
  top:
    members: "*shirt, *t-shirt, *top, *jersey, *tank top | jacket, coat, *suit, hoodie, sweater, *sweatshirt
      | dress, *gown | wetsuit, *swimsuit, *bathing suit, *bikini | apron | robe | vest | suit, tuxedo"
    hypernyms: clothes clothing outfit uniform costume gear attire
    salient_attributes: torn striped plaid polka-dotted floral sparkly stained checkered
    is_portable: false
  legwear:
    members: "*pant, *jean, *trouser | *short | skirt"
    salient_attributes: torn striped plaid floral muddy
    is_portable: false
  accessory:
    members: hat, cap, *baseball cap, *cowboy hat | helmet | tie, bow tie, *necktie | scarf | mask | necklace | crown
      | headband, *bandana | *sunglass, *goggle | *glove
    salient_attributes: pink purple orange yellow striped polka-dotted sparkly furry plaid
  street furniture:
    members: fire hydrant, *hydrant | parking meter, *meter | stop sign, *sign, *street sign
      | traffic light, *stop light, *traffic signal, *light | mailbox | trash can | bench | fountain
      | *pole, *street light, *lamp post | statue
    salient_attributes: rusty bent graffiti-covered broken snow-covered purple faded
  building:
    members: "*building, house, *home | church, *cathedral, *tower, *clock tower | barn | castle, *tower | bridge
      | lighthouse, *tower | tent | windmill | *fence, *wall"
    hypernyms: building structure
    salient_attributes: ruined pink graffiti-covered ivy-covered snow-covered purple burning
    is_portable: false
  room:
    members: kitchen | bathroom, *restroom | bedroom, *hotel room | living room | office | restaurant, *cafe, *bar
      | garage | classroom | library | store, *shop, *market | museum
    hypernyms: room home house area building
    salient_attributes: flooded messy dark pink crowded abandoned
    is_portable: false
  land:
    members: beach, *shore, *sand | field, meadow, *pasture, park, *grass, lawn, *yard, garden, *plain
      | forest, *wood, *jungle | desert, *sand | street, road, *sidewalk, highway, *intersection, *city, *city street
      | parking lot | mountain, hill, *slope, *hillside, *ski slope | runway, *airport, *tarmac | rooftop
      | tennis court, *court
    hypernyms: area ground place land
    salient_attributes: foggy flooded muddy moonlit littered icy
    is_portable: false
  surface:
    members: snow, ice | sand, *dirt | grass, *hay | mud, *dirt | *water | gravel
    hypernyms: ground
    is_portable: false
  water:
    members: ocean, *sea, *wave, *surf | lake, pond, river, *stream | pool, swimming pool | fountain
    hypernyms: water
    salient_attributes: frozen foggy moonlit muddy
    is_portable: false

cross_category_contrasts:
  - "*baby, *infant, *toddler | *man | puppy"
  - "*bird | cat"

# These override the category that the members give.
assigned_categories: {boy: child, girl: child, bird: bird, baby: child}

# Nouns that take no indefinite article.
mass: tennis baseball softball soccer football basketball golf volleyball hockey salad soup stew pasta rice meat beef
  bread toast cheese bacon broccoli lettuce spinach corn wine champagne beer coffee tea milk juice soda luggage sand
  grass snow ice dirt hay mud water gravel surf cattle food fruit furniture traffic clothing gear attire produce

# Nouns that occur with or without an indefinite article.
count_or_mass: pizza cake salad steak chicken baseball football basketball beer soda

male: man guy gentleman male businessman father dad boy son

female: woman lady female mother mom girl daughter

image: picture photo photograph image view scene shot

# Nouns that usually express position, time or manner, so that editing them gives nonsense. The image nouns also count.
abstract: background foreground distance air side top front back middle center corner edge end day night time camera
  other each one it them him her something left right way trick area

# Lexicon nouns that often have another sense or part of speech outside everyday captions.
ambiguous: light screen sign top short seat stream shop store market wood plain surf home city field bar pot couple
  group
