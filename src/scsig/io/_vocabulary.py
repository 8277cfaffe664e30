"""What the rows and columns of expression tables are called."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from .._arrays import Floats

MISSING = ["", "NA", "N/A", "na", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"]

# These match whole names, in lower case and without spaces and punctuation.
GENE_COLUMN = re.compile(
    r"(?!ids$)(?=.)(ensembl|ensg|entrez|ncbi|hgnc|mgi|hugo|external|official|refseq)?"  # There is a gene called IDS.
    r"(genes?|feature|transcript|target|tracking|probe)?(stable)?(ids?|idref|identifier|names?|symbols?|shortname)?"
    r"(version)?|rownames"
)
SAMPLE_COLUMN = re.compile(r"(sample|library|run)(id|name|no|nr|number)?|id|name")
ROW_NUMBERS = re.compile(r"|id|x|v1|no|nr|row|index|unnamed0|column1")
ANNOTATION_COLUMN = re.compile(
    r"(gene|exon|exonic|transcript|tx|eff|effective)?(length|len|size|width|start|end|stop)(bp|position)?"
    r"|(gene)?chr(om)?|chromosome|chromosomename|seqnames?|strand|tss|gccontent|percentgc|gcpercent|copies|taxid"
    r"|level|version|(row|grand)?(total|sum|mean|average|median)|description|transcriptids"
)
# Names of annotation that a sample may have too, as in Total, Nuclear, Cytoplasmic or Baseline, Week4, End.
SAMPLE_OR_ANNOTATION = re.compile(r"total|mean|average|median|target|probe")
SAMPLE_OR_LOCATION = re.compile(r"chr|start|end|stop|tss|size|level")

# These find words within a name, such as the last in "donor_a_TPM".
_WORD = r"(?i)(?<![a-z0-9])({})(?![a-z0-9])"
LOCATION = re.compile(r"(?i)chr|seqname|start|end|stop|strand|length")
STATISTIC = re.compile(_WORD.format(r"[pq].?val(ue)?s?|p.?adj(ust(ed)?)?|fdr|log.?2?.?fc|(log2?)?fold.?change"))
_MEASURES = {  # The first that matches counts.
    "qualifier": r"conf.?(lo|hi)|ci.?(lower|upper)|variance|(uncertainty|dispersion).?var|scaled.?estimate|coverage"
    r"|iso.?pct|pme.?(tpm|fpkm)|posterior.?(mean|standard)|quartile|fpkm.?uq|length.?normalized",
    "summary": r"(base)?mean|average|avg|aveexpr|median|stdev",
    "tpm": r"tpm(.?unstranded)?",
    "fpkm": r"[fr]pkm(.?unstranded)?",
    "normalized": r"normali[sz]ed(.?counts?)?|norm.?counts?|(?!^cpm$)cpm",  # There is a gene called CPM.
    "counts": r"((expected|est|raw|read).?)?counts?|num.?reads|unstranded",
    "forward": r"stranded.?first",
    "reverse": r"stranded.?second",
}
MAIN_MEASURES = ("counts", "tpm", "fpkm", "normalized")  # The first that a table has goes into X.
ABOUT_GENES = (  # The words of which the names of annotation are made, such as "tx_span" or "nExons".
    "genes?|genomic|tx|transcripts?|isoforms?|exons?|exonic|introns?|cds|utr|orf|protein|locus|region|chr|chrom|entrez"
    "|gc|kb|bp|nt|aa|mw|bases?|pairs|len|length|size|span|width|start|begin|end|stop|position|coord|tss|tes|dist|distance"
    "|n|nr|num|number|counts?|id|index|score|rank|marker|level|version|tsl|flag|is|pct|percent|fraction|content|mappability"
    "|rows?|total|sums?|means?|max|min|sd|se|var|eff|cv|stat|fc|ratio|vs|of|log|cpm|reads|expr|expressed|detected|samples"
)
ALSO_GROUPS = "n|nr|nt|tx|gc"  # non-responder, non-targeting, treated, germinal centre
CONDITION = (  # What the one sample without a number tends to be called.
    "control|ctrl|ctl|(un)?treated|treatment|(un)?stim(ulated)?|(un)?infected|mock|sham|vehicle|dmso|pbs|placebo|naive"
    "|wt|wild ?type|ko|mutant|parental|baseline|healthy|normal|tumou?r|input|pool(ed)?|ntc|blank|water|undetermined"
    "|(total )?rna|blood|pbmc|marrow|spleen|brain|retina|lung|liver|kidney|heart|muscle|skin|colon|pancreas|testis"
)
NUMBERED = r"\d|[a-z][A-Z]$|(?:^|[\W_])\w$|[ACGT]{8}"  # as ctrl_1, ctrlA, b and the barcodes of cells are
CELL_TYPE = r"(?i:.cell|cyt(?:e|ic)|blast|ph(?:il|age)|theli|platelet|neuron|glia)|CD\d|NK|DC"
ALIGNMENTS = (".bam", ".sam", ".cram")

SUMMARY_ROW = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(?i:(grand )?(totals?|sum))"
)
# A line that starts with one of these is no header, whatever follows.
DATA_ROW = re.compile(r"ENS[A-Z]*\d{6,}(\.\d+)?|N_unmapped")
WELL_KNOWN_GENE = r"ENS[A-Z]*\d{6,}.*|(?i:ACTB|GAPDH|B2M|EEF1A1|TPT1|RP[LS]\d+)"
# Anything that somebody may have meant as a number, whatever the separators.
NUMBER = re.compile(r"[-+−]?(\d[\d.,'’ \xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]?(?i:inf|infinity)")


def clean(name: str) -> str:
    """Remove the differences that cannot be seen: surrounding and no-break space, and how accents are composed."""
    name = name.strip()
    return name if name.isascii() else unicodedata.normalize("NFC", name.strip("\ufeff\u200b").replace("\xa0", " "))


def folded(name: str) -> str:
    """Return a column's name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def is_called(name: str, *patterns: re.Pattern[str]) -> bool:
    """Tell whether a column's whole name is one of ``patterns``."""
    return any(pattern.fullmatch(folded(name)) for pattern in patterns)


def measure_of(name: str) -> tuple[str | None, str]:
    """Return what a column says it measures, if anything, and the rest of its name: ``("tpm", "a")`` for ``a_TPM``."""
    name = re.sub(r"(?<=[a-z\d])(?=(TPM|[FR]PKM|Counts?|counts?)$)", " ", name)  # as in ctrl1FPKM
    for measure, words in _MEASURES.items():
        if found := re.search(_WORD.format(words), name):
            return measure, (name[: found.start()] + name[found.end() :]).strip(" ._-:()[]")
    return None, name


def mostly_numbers(cells: Iterable[str]) -> bool:
    """Tell whether at least half of the filled cells are numbers, in any spelling."""
    filled = [NUMBER.fullmatch(cell) is not None for cell in map(str.strip, cells) if cell not in MISSING]
    return any(filled) and 2 * sum(filled) >= len(filled)


def read_number(cell: str, decimal: str) -> float:
    """Read a number with this decimal mark and any other mark between its thousands, or return NaN."""
    cell, between = unicodedata.normalize("NFKC", cell).strip().replace("−", "-"), "[.,'’ ]".replace(decimal, "")
    whole = rf"[1-9]\d?\d?({between}\d\d\d)+|\d+|(?=[.,]\d)"
    spelt = re.fullmatch(rf"[-+]?({whole})([{decimal}]\d*)?([eE][-+]?\d+)?", cell)
    return float(re.sub(between, "", cell).replace(decimal, ".")) if spelt else np.nan


def may_be_thousands(values: Floats) -> bool:
    """Tell whether all fractions could be counts with a point between the thousands, as in 1.234."""
    fractions = values[np.floor(values) < values] if np.fmax.reduce(values, axis=None) < 1000 else values[:0]
    # No sizeable table of counts is nearly all above 1,000.
    plausible = 0 < len(fractions) <= max(100, 0.99 * np.isfinite(values).sum()) and fractions.min() > 1
    return bool(plausible and np.allclose(fractions, fractions.round(3), rtol=1e-12))
