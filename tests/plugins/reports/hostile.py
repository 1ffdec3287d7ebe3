"""Names that HTML, LaTeX, XML, Markdown, a spreadsheet or a file system would like to interpret."""

PLAIN = "<b>a_b</b> & c"
MASKED = "=1+1 $x$ 50% #|*y*"
NOISY = "[../\\z]{~^}"
THREAT = '"><i>aimed'
CLASS_NAMES = ["<img src=x>", "=cmd()", "a_b", "&amp;"]
