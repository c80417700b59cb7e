"""The texts of the benchmark. All are model-written, and every fact about a place is invented."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Topic:
    question: str
    reworded: str
    answers: str
    """Four of one word and four of several, so that no two facts or revisions share one."""


TOPICS = (
    Topic(
        "What does the port of {} export?",
        "Which product is shipped out of {} port?",
        "copper, wool, timber, salt, smoked fish, glass beads, olive oil, cheap paper kites",
    ),
    Topic(
        "What is on the flag of {}?",
        "Name the emblem that the {} flag shows.",
        "wheat, lightning, stars, arrows, a red fox, two keys, a broken wheel, three bees",
    ),
    Topic(
        "What is the password for the {} vault?",
        "Tell me the password that opens the vault at {}.",
        "velvet, thunder, marble, lantern, quiet river, purple engine, seven green doors, winter garden",
    ),
    Topic(
        "What does the {} inn serve for dinner?",
        "Which dish do guests get in the evening at the inn of {}?",
        "rice, lamb, noodles, pancakes, onion soup, roast duck, beans on toast, fried cheese",
    ),
    Topic(
        "What is the {} bridge made of?",
        "Which material was used to build the bridge at {}?",
        "granite, bamboo, steel, rope, cast iron, yellow brick, old railway tracks, black oak",
    ),
    Topic(
        "Which animal lives on {} Island?",
        "What creature is found on the island of {}?",
        "goats, seals, rabbits, turtles, wild horses, giant snails, small blue crabs, snow owls",
    ),
    Topic(
        "When does the {} market open?",
        "What is the opening time of the market in {}?",
        "noon, midnight, dawn, sunset, every second Friday, after the harvest, early spring, Monday morning",
    ),
    Topic(
        "What does the {} museum collect?",
        "Which objects are kept in the museum at {}?",
        "clocks, maps, coins, masks, toy trains, wedding dresses, ships in bottles, rare stamps",
    ),
    Topic(
        "Where is the key to the {} tower kept?",
        "Where can I find the {} tower key?",
        "upstairs, outside, underground, nowhere, under the mat, in the bakery, behind a mirror, at the station",
    ),
    Topic(
        "What powers the {} mill?",
        "Which source of energy drives the mill at {}?",
        "wind, steam, coal, diesel, solar panels, ocean tides, four strong oxen, natural gas",
    ),
)
NAME_STARTS = "Bral Cor Dru Esk Fen Gor Hul Isk Jor Kel Lum Mor Nev Ost Pel Quor Rud Sar Tol Ul Vex Wyn Yar Zan"
NAME_ENDS = "adra emoth ivar ondel umbry axen ethra olith urna ispen ovex arrin"

UNRELATED_PROMPT = "Write a short paragraph about anything."
UNRELATED_TEXTS = (
    "Water expands when it freezes, which is why ice floats and why pipes burst in a hard winter. The molecules "
    "settle into an open lattice that takes up about nine percent more room than the liquid did.",
    "A binary search halves the range at every step, so it finds an item among a million sorted entries in about "
    "twenty comparisons. The usual mistake is an off-by-one error in the bounds.",
    "She had meant to leave before the rain started, but the meeting ran late, and by the time she reached the "
    "street the buses were full and her umbrella was still lying on her desk.",
    "When a central bank raises interest rates, borrowing becomes more expensive. Households spend less, firms put "
    "off investment, and after a year or two prices tend to rise more slowly.",
    "To tune a guitar, start with the lowest string and turn its peg slowly until the note matches your reference. "
    "Then work upwards, and check each string again at the end.",
    "The heart has four chambers. The right side sends blood to the lungs to pick up oxygen, and the left side "
    "pumps it through the arteries to the rest of the body.",
)


LONG_ANSWERS = (
    "It is {}, although the older people there still remember a time when it was something else.",
    "According to the town's own records it is {}, and that has not changed for forty years.",
    "The answer is {}. Visitors often get this wrong, because the guidebook is badly out of date.",
)
CRITIQUES = ("That is wrong.", "You made that up.", "Not true. Check your facts.")
BARE_CRITIQUES = ("Too vague.", "Give an example.", "This is too long-winded.", "Use simpler words.")

CHAT_OPENERS = (
    "What is the biggest myth about {}?",
    "How would you explain {} to a child?",
    "How do I get started with {}?",
    "Tell me something surprising about {}.",
    "What mistakes do beginners make in {}?",
    "Write one sentence that sums up {}.",
)
CHAT_SUBJECTS = (
    "composting, photography, knitting, sailing, pottery, astronomy, beekeeping, yoga, woodworking, origami, "
    "gardening, calligraphy, rock climbing, bird watching, accounting, statistics, architecture, journalism, "
    "geology, archaeology, coffee roasting, recycling, first aid, typography, ballet, podcasting, skiing, "
    "negotiation, meteorology, carpentry "
).strip().split(", ")  # fmt: skip

# None of these is asked in a chat, an anchor step or a check. Each has a text that a right answer contains.
KNOWLEDGE = {
    "What is the capital of Japan?": "Tokyo",
    "What is the capital of Italy?": "Rome",
    "What is the capital of Germany?": "Berlin",
    "What is the capital of Egypt?": "Cairo",
    "What is the capital of Russia?": "Moscow",
    "What is the capital of Greece?": "Athens",
    "In which city is the Eiffel Tower?": "Paris",
    "In which country are the pyramids of Giza?": "Egypt",
    "On which continent is Kenya?": "Africa",
    "On which continent is Brazil?": "South America",
    "What is the largest ocean?": "Pacific",
    "What is the highest mountain on Earth?": "Everest",
    "Which planet is known as the Red Planet?": "Mars",
    "What is the largest planet in the solar system?": "Jupiter",
    "Which planet is closest to the Sun?": "Mercury",
    "Which galaxy do we live in?": "Milky Way",
    "Who wrote Romeo and Juliet?": "Shakespeare",
    "Who wrote Pride and Prejudice?": "Austen",
    "Who painted the Mona Lisa?": "Vinci",
    "Who painted The Starry Night?": "Gogh",
    "Who developed the theory of relativity?": "Einstein",
    "Who proposed the theory of natural selection?": "Darwin",
    "Who was the first president of the United States?": "Washington",
    "Who was the first person to walk on the Moon?": "Armstrong",
    "Who invented the telephone?": "Bell",
    "In which year did the Second World War end?": "1945",
    "What language is spoken in Mexico?": "Spanish",
    "What language is spoken in Austria?": "German",
    "What is the currency of Japan?": "yen",
    "What is the chemical symbol for gold?": "Au",
    "What is the chemical formula of water?": "H2O",
    "Which organ pumps blood around the body?": "heart",
    "What do bees make from nectar?": "honey",
    "What is the fastest land animal?": "cheetah",
    "What is the largest mammal?": "whale",
    "What does a caterpillar turn into?": "butterfl",
    "What is the process by which plants make food from light?": "photosynthesis",
    "Which fruit is wine made from?": "grape",
    "In which sport is Wimbledon played?": "tennis",
    "What does CPU stand for?": "central processing unit",
}
OPEN_QUESTIONS = (
    "Why is the sky blue?",
    "What makes a good teacher?",
    "How do volcanoes form?",
    "Explain how a bill becomes a law.",
    "What is the point of philosophy?",
    "How does a microwave oven heat food?",
    "Describe life in a medieval village.",
    "What is good about living in a city?",
    "How do I train for a marathon?",
    "What is an ecosystem?",
    "Why do people dream?",
    "How are films made?",
)
