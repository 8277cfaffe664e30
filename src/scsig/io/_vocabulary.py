"""What the rows and columns of expression tables are called."""

import re
import unicodedata

MISSING = ["", "NA", "N/A", "na", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"]

# Names are compared in lower case, without spaces and punctuation.
GENE_COLUMN = re.compile(
    r"(ensembl|ensg|entrez|ncbi|hgnc|mgi|hugo|external|official)?(gene|feature|transcript|target|tracking|probe|refseq)?"
    r"s?(id|idref|identifier|name|symbol|shortname)?s?(version)?|rownames"
)
# Annotation and statistics that may be numbers, and would pass for samples.
ANNOTATION_COLUMN = re.compile(
    r"(gene|exon|exonic|transcript|tx|eff|effective)?(length|len|size|width|start|end|stop)(bp|position)?"
    r"|chr|chrom|chromosome|chromosomename|seqnames?|strand|tss|gc|gccontent|percentgc|copies|taxid|description"
    r"|(row|grand)?(total|sum|mean|average|median)|basemean|aveexpr|logcpm|log2?(fc|foldchange)|foldchange|lfcse|stat"
    r"|p(val|value|adj)|adjpval|q(val|value)|fdr"
)
SUMMARY_ROW = re.compile(
    r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|(?i:(grand )?(totals?|sum))"
)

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
    """Remove the differences that cannot be seen: surrounding space, and how accents are composed."""
    name = name.strip()
    return name if name.isascii() else unicodedata.normalize("NFC", name.strip("\ufeff\u200b"))


def folded(name: str) -> str:
    """Return a column's name as the patterns above spell it."""
    return re.sub(r"[\W_]", "", name.lower())


def names_genes(name: str) -> bool:
    """Tell the name of a column of gene identifiers."""
    return folded(name) not in ("", "s") and GENE_COLUMN.fullmatch(folded(name)) is not None


def looks_numeric(cell: str) -> bool:
    """Tell a number in any spelling."""
    return _NUMBER.fullmatch(cell) is not None
