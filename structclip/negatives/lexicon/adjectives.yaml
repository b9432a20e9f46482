# Attributes.
# See contrasts.py for the notation of bars, commas and stars. Other values are words separated by spaces.

colors: red, *maroon, *burgundy, *reddish | blue, *navy, *teal, *turquoise | green, *teal, *lime
  | yellow, *gold, *golden | orange, *ginger, *golden | pink | purple, *violet | black, *dark | white, *cream, *beige
  | brown, *tan, *beige, *golden, *gold | gray, *grey, silver

materials: wooden, *wood, *wicker | metal, *steel, *iron, *metallic, *stainless steel | plastic | glass
  | stone, *concrete, *cement, *marble, *rock | brick | leather | paper, cardboard | ceramic, *porcelain

patterns: striped | plaid, checkered | floral | spotted, *polka dot

numerals: two, *2 | three, *3 | four, *4 | five, *5 | six, *6 | *seven | *eight

other_contrasts:
  - large, big, huge, *giant, *massive, *enormous, *tall | small, *little, tiny, *miniature, *mini
  - tall, *high | short, *low
  - long | short
  - wide | narrow
  - thick, fat | thin, skinny
  - young, *little, *teenage, *younger, *baby | old, elderly, *older, *adult
  - old, vintage, antique, *classic, *old fashioned, *rusty | new, modern
  - open, *opened | closed
  - empty, *deserted | full, crowded, busy, *filled
  - clean, tidy, *neat | dirty, messy, *cluttered, *muddy
  - wet, *rainy | dry
  - sunny, clear, *blue, *bright | cloudy, *overcast, rainy, foggy, *stormy, *gray
  - bright, *well lit, *light, *sunny | dark, *dim, *dimly lit
  - snowy, *snow covered, *snow-covered, *icy | grassy, *lush, *green | sandy, *dry | rocky | *paved
  - happy, smiling, *laughing | sad, angry, crying
  - round, *circular | square, *rectangular
  - calm | rough, *choppy
  - steep | flat
  - fresh, *ripe | rotten
  - raw, *uncooked | cooked, *grilled, *fried, *baked
  - sliced, *chopped, *cut | whole
  - blond, *blonde | brunette, *dark-haired | red-haired | bald
  - male | female
  - indoor | outdoor
  - left | right
  - "*colorful, *multi-colored, *rainbow | white | black"
  - curly, curved | straight
  - furry, *fluffy, *hairy, *shaggy | hairless

# Words that form one modifier with the color after them: "light blue".
shades: light dark bright pale deep neon lime navy hot

# Adjectives that do not describe an object's appearance.
non_visual: other same several many various different few multiple next own more single lone assorted numerous nearby
  close full such mobile only first second last another much lots couple group half double

# Adjectives that no image contradicts.
subjective: nice pretty beautiful cute lovely good great adorable delicious tasty

# Adjectives that precede other adjectives, as the non-visual and the subjective ones also do.
leading: large big huge giant small little tiny tall short long old young new larger smaller wide narrow steep dense
