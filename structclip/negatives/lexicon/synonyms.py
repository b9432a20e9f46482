"""Synonyms and hypernyms, which keep a caption true."""


def _parse_synonyms(text: str) -> dict[str, tuple[str, ...]]:
    """Return the replacements of each word in `text`, where "a = b" is symmetric and "a > b, c" is one-way."""
    table: dict[str, tuple[str, ...]] = {}
    for rule in text.split(";"):
        left, _, right = rule.partition(">")
        same = [word.strip() for word in left.split("=")]
        broader = [word.strip() for word in right.split(",") if right]
        table |= {word: (*(other for other in same if other != word), *broader) for word in same}
    return table


NOUN_SYNONYMS = _parse_synonyms(
    """man = guy = gentleman > person; woman = lady > person; person = individual; child = kid = youngster;
    boy > child, kid; girl > child, kid; puppy > dog; kitten > cat; dog > canine; cat > feline; couch = sofa;
    airplane = plane = aircraft; jet > plane, aircraft; bicycle > bike; motorcycle = motorbike;
    car = automobile > vehicle; truck > vehicle; television = tv; cellphone = mobile phone > phone;
    laptop = laptop computer > computer; refrigerator = fridge; photo = photograph > picture, image;
    street > road; road > roadway; ocean = sea; donut = doughnut; store = shop; bathroom = restroom;
    cap > hat; mug > cup; racket = racquet; tennis racket = tennis racquet; suitcase > bag; purse = handbag;
    jacket > coat; forest > woodland; beach > seashore; trail > path; rock = stone; boat > vessel;
    tie = necktie; bathtub > tub; counter = countertop; hill > slope; fire hydrant > hydrant;
    teddy bear > stuffed bear"""
)
ADJECTIVE_SYNONYMS = _parse_synonyms(
    """large = big; huge = enormous = giant > large; small = little; tiny > small, little; gray = grey;
    elderly > old; happy = cheerful; messy = untidy; dirty = unclean; busy = bustling; snowy = snow-covered;
    grassy = grass-covered; beautiful = lovely = pretty; cute = adorable; colorful = multicolored;
    young = youthful; empty = vacant; cloudy = overcast"""
)
PREPOSITION_SYNONYMS = _parse_synonyms(
    """next to = beside = alongside > near, close to; near = close to; on top of = atop > on;
    under = beneath = underneath; below > beneath; inside > in, within; toward = towards; above > over"""
)
