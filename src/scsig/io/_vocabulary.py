"""What the rows and columns of expression tables are called."""

import re
import unicodedata

import numpy as np

from .._arrays import Floats

MISSING = ["", "NA", "N/A", "na", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"]

# Names are compared in lower case, without spaces and punctuation.
_GENE_COLUMN = re.compile(
    r"(ensembl|ensg|entrez|ncbi|hgnc|mgi|hugo|external|official|refseq)?(genes?|feature|transcript|target|tracking|probe)?"
    r"(ids?|idref|identifier|names?|symbols?|shortname)?(version)?|rownames"
)
# Annotation and statistics that may be numbers, and would pass for samples.
ANNOTATION_COLUMN = re.compile(
    r"(gene|exon|exonic|transcript|tx|eff|effective)?(length|len|size|width|start|end|stop)(bp|position)?"
    r"|chr|chrom|chromosome|chromosomename|seqnames?|strand|tss|gccontent|percentgc|gcpercent|copies|taxid"
    r"|(row|grand)?(total|sum|mean|average|median)|basemean|aveexpr|logcpm|log2?(fc|foldchange)|foldchange|lfcse|stat"
    r"|p(val|value|adj)|adjpval|q(val|value)|fdr|description|transcriptids"
)
SUMMARY_ROW = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(?i:(grand )?(totals?|sum))"
)
# A line that starts with one of these is no header, whatever follows.
DATA_ROW = re.compile(r"ENS[A-Z]*\d{6,}(\.\d+)?|N_unmapped")

# Files of one sample: the column of counts, and the other columns that belong to the sample, as layers.
ONE_SAMPLE_COUNTS = ("expectedcount", "numreads", "estcounts", "unstranded")  # RSEM, salmon, kallisto, STAR
ONE_SAMPLE_LAYERS = {
    "tpm": "tpm",
    "tpmunstranded": "tpm",
    "fpkm": "fpkm",
    "fpkmunstranded": "fpkm",
    "strandedfirst": "forward",
    "strandedsecond": "reverse",
}
STAR_COLUMNS = ["gene_id", "unstranded", "stranded_first", "stranded_second"]

# Anything that somebody may have meant as a number, whatever the separators.
_NUMBER = re.compile(r"[-+−]?(\d[\d.,' \xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?%?|[-+]?(?i:inf|infinity)")


def clean(name: str) -> str:
    """Remove the differences that cannot be seen: surrounding and no-break space, and how accents are composed."""
    name = name.strip()
    return name if name.isascii() else unicodedata.normalize("NFC", name.strip("\ufeff\u200b").replace("\xa0", " "))


def folded(name: str) -> str:
    """Return a column's name as the patterns above spell it."""
    return re.sub(r"[\W_]", "", name.lower())


def names_genes(name: str) -> bool:
    """Tell the name of a column of gene identifiers."""
    return bool(key := folded(name)) and bool(_GENE_COLUMN.fullmatch(key)) and not ANNOTATION_COLUMN.fullmatch(key)


def looks_numeric(cell: str) -> bool:
    """Tell a number in any spelling."""
    return _NUMBER.fullmatch(cell) is not None


def may_be_thousands(values: Floats) -> bool:
    """Tell whether all fractions could be counts with a point between the thousands, as in 1.234."""
    if not np.fmax.reduce(values, axis=None) < 1000:
        return False
    fractions = values[np.floor(values) < values]
    return len(fractions) > 0 and fractions.min() > 1 and np.allclose(fractions, fractions.round(3), rtol=1e-12)
