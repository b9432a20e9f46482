# Terms of product titles, medical images and overhead imagery.
# See contrasts.py for the notation of bars, commas and stars. Other values are words separated by spaces.

# Part of both the general and the product attributes.
colors: red, *maroon, *burgundy, *crimson, *wine | blue, *navy, *navy blue, *teal, *turquoise, *indigo
  | green, *olive, *olive green, *teal, *mint, *mint green, *khaki | yellow, *mustard, *mustard yellow, *gold
  | orange, *coral | pink, *coral | purple, *violet, *lavender, *lilac | black, *charcoal
  | white, *cream, *ivory, *beige, *off-white | brown, *tan, *beige, *khaki | gray, *grey, *silver, *charcoal

general_attributes:
  - two | three | four | five | six | *seven | *eight
  - large, *big, *huge, *giant, *massive | small, *tiny
  - wide | narrow
  - thick | thin
  - round, *circular, *oval | square, rectangular | triangular
  - dense | sparse
  - straight | curved, *winding
  - vertical | horizontal

product_attributes:
  - leather, *suede, *faux leather | cotton, *denim, *linen, *canvas | wool, *cashmere, *merino wool | silk
  - wooden, *wood, *oak, *walnut, *bamboo, *teak, *pine
    | steel, *stainless steel, *metal, *aluminum, *aluminium, *cast iron, *brass, *copper | plastic, *silicone | glass
    | ceramic, *porcelain, *stoneware
  - striped | plaid, checkered, *checked | floral | *polka dot
  - long sleeve, *long-sleeve | short sleeve, *short-sleeve | sleeveless
  - slim fit, *slim-fit | loose fit, *relaxed fit, *regular fit
  - v-neck | crew neck, *round neck | turtleneck
  - maxi | *midi | mini
  - high waist, *high waisted, *high-waisted, *high rise, *high-rise | low-rise
  - wireless, *cordless | wired, *corded
  - analog, *analogue | digital
  - matte | glossy
  - round, *oval | square, rectangular

product_nouns:
  - shirt, *t-shirt, *tee, *top, *blouse, *polo, *tunic, *kurta
    | sweater, *jumper, *pullover, *cardigan, hoodie, *sweatshirt | jacket, coat, *blazer, *parka | dress, *gown | skirt
    | scarf, *shawl
  - jeans, *trousers, *pants, *chinos, *leggings, *joggers | shorts
  - sneakers, *trainers, *shoes | boots, *shoes | sandals | slippers | *loafers, *heels, *flats, *shoes
  - backpack, *rucksack, *bag | handbag, *tote, *purse, *bag | wallet, *purse | suitcase, *bag
  - necklace, *pendant | bracelet, *bangle | ring | watch
  - hat, *cap, *beanie | belt | scarf
  - sofa, *couch, *loveseat | chair, *armchair, stool | table, desk | bookcase, *bookshelf | dresser, *cabinet
  - mug, *cup, *tumbler | bowl | plate | bottle, *flask | kettle, *teapot | pan, *skillet | vase
  - toaster | blender, *mixer | kettle
  - rug, *carpet | blanket, *throw | pillow, *cushion | curtain | towel
  - keyboard | mouse | speaker | monitor | camera | *headphones, *earbuds, *headset
  - lamp | clock | mirror

medical_attributes:
  - axial, *transverse | coronal | sagittal
  - mild, *minimal, *slight | severe, *marked
  - acute | chronic
  - benign | malignant
  - proximal | distal
  - "*medial | lateral"
  - unilateral | bilateral
  - focal | diffuse
  - hypoechoic, *anechoic | hyperechoic, *echogenic
  - hypodense | hyperdense
  - hypointense | hyperintense
  - t1-weighted | t2-weighted
  - lytic, *osteolytic | sclerotic
  - cystic | solid
  - homogeneous | heterogeneous
  - well-defined, *well-circumscribed | ill-defined
  - displaced | nondisplaced, *non-displaced, *undisplaced
  - increased | decreased, *reduced
  - normal | abnormal
  - cervical | *thoracic | lumbar
  - femoral | tibial | humeral | *radial | *ulnar
  - hepatic | renal | splenic | pancreatic | *adrenal
  - pleural | pericardial
  - subdural | epidural, *extradural | *subarachnoid
  - "*frontal | temporal | parietal | occipital"
  - preoperative | postoperative

medical_nouns:
  - liver | spleen | pancreas | gallbladder | bladder | stomach | *uterus | *prostate
  - kidney | lung | breast | ovary
  - femur | tibia | humerus | radius | clavicle | fibula | ulna
  - knee | shoulder | elbow | hip | ankle, *foot | wrist, *hand
  - chest, *thorax | abdomen, *pelvis | neck | *brain, *head, *skull
  - artery | vein
  - pneumothorax | atelectasis | emphysema | *cardiomegaly | *pneumonia, *consolidation

overhead_nouns:
  - river, *canal, *stream | road, highway, *freeway, *street | railway, *railroad
  - lake, pond, *reservoir | forest, *woodland | desert | stadium, *playground | airport
    | harbor, *harbour, *port, *marina | parking lot | golf course | *meadow, *farmland
  - tennis court, *court | basketball court, *court | swimming pool, *pool | baseball field, *baseball diamond
  - airplane, *plane, *aircraft | ship, boat, *vessel | *car, truck, *vehicle
  - storage tank, *tank | house, *building | greenhouse | wind turbine
  - roundabout, *intersection | bridge, *overpass, *viaduct | dam

# The markers and departments identify the domain of a caption.
medical_markers: x-ray x-rays xray radiograph radiographs radiography ct mri ultrasound ultrasonography sonogram
  tomography angiogram angiography mammogram echocardiogram fluoroscopy scintigraphy axial coronal sagittal lesion
  lesions pulmonary pleural lobe effusion fracture opacity opacities nodule cardiac mediastinal lungs lung abdominal
  lateral anterior posterior bilateral proximal distal artery ventricle atrium catheter edema stenosis tumor

overhead_markers: aerial satellite residential industrial agricultural farmland farmlands viaduct viaducts roundabout
  freeways reservoir sparse dense factory factories terraces wetland port tanks roofs ponds meadows coastline bareland

product_markers: men's women's mens womens unisex size pack fit sleeve oz ml cm mm inch pcs xl xxl waterproof wireless

departments: men women mens womens boys girls kids unisex

# Nouns that can be true of almost any image in their domain, so that replacing or inserting one changes nothing.
generic_nouns: area zone region part portion structure lesion mass finding evidence appearance abnormality change sign
  level size signal density opacity image scan view study section patient case arrow arrowhead aspect presence set piece
  item style design type kind color colour pack fit edition collection man woman product thing wall pole body increase
  decrease ct mri radiograph x-ray
