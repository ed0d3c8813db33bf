"""Synthetic sentences in German and English, so that the recipes run with nothing to download."""

import random

SAMPLE_PATH = "sample:sentences"
SPLIT_SIZES = {"train": 3000, "val": 101, "test": 101}

ANIMALS = {"Hund": "dog", "Fuchs": "fox", "Vogel": "bird", "Fisch": "fish", "Wolf": "wolf", "Igel": "hedgehog"}
ADJECTIVES = {"klein": "small", "groß": "big", "alt": "old", "jung": "young", "schnell": "quick", "grau": "grey"}
KIND_VERBS = {"gefüttert": "fed", "gerettet": "saved", "begrüßt": "greeted", "gelobt": "praised"}
UNKIND_VERBS = {"gejagt": "chased", "gebissen": "bit", "erschreckt": "frightened", "beraubt": "robbed"}
TIMES = {"heute": "today", "gestern": "yesterday", "wieder": "again"}
ENGLISH_TAGS = "O B-AGENT I-AGENT O O B-PATIENT I-PATIENT B-TIME O"  # of each word, and of the period


def generate_sentences(split: str) -> list[tuple[str, str, str]]:
    """Return German sentences, their English translations, and their labels. The splits are disjoint."""
    rng, sentences = random.Random(0), dict[tuple[str, str, str], None]()
    lexicons = ANIMALS, ANIMALS, ADJECTIVES, ADJECTIVES, KIND_VERBS | UNKIND_VERBS, TIMES
    while len(sentences) < sum(SPLIT_SIZES.values()):
        agent, patient, agent_adjective, patient_adjective, verb, time = (
            rng.choice(list(lexicon.items())) for lexicon in lexicons
        )
        german = (
            f"Der {agent_adjective[0]}e {agent[0]} hat {time[0]} den {patient_adjective[0]}en {patient[0]} {verb[0]}."
        )
        english = f"The {agent_adjective[1]} {agent[1]} {verb[1]} the {patient_adjective[1]} {patient[1]} {time[1]}."
        sentences[german, english, "kind" if verb[0] in KIND_VERBS else "unkind"] = None
    start = sum(list(SPLIT_SIZES.values())[: list(SPLIT_SIZES).index(split)])
    return list(sentences)[start : start + SPLIT_SIZES[split]]
