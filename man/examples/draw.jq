# Draws packed batches as SVG: a row a batch, a colour a source, and pale where there is no loss.
#
#     pack-collate --blend blend.json --max-tokens 256 --keep source --json | jq -rsf draw.jq

def colours: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
def left: 60;
def width: 720;
def row_height: 24;

def text($x; $y): "<text x=\"\($x)\" y=\"\($y)\">\(@html)</text>";

def box($x; $y; $width; $style):
    "<rect x=\"\($x * 10 | round / 10)\" y=\"\($y)\" width=\"\($width * 10 | round / 10)\" height=\"18\" \($style)/>";

# From a list of labels, the runs that take loss, as [start, end].
def scored_runs:
    [false] + map(. != -100) + [false]
    | [range(1; length) as $t | select(.[$t] != .[$t - 1]) | $t - 1]
    | range(0; length; 2) as $i | .[$i:$i + 2];

def batch($y; $scale; $sources):
    .cu_seq_lens_q as $bounds | .labels[0] as $labels
    | ("step \(.meta.step)" | text(8; $y + 14)),
      box(left; $y; width; "fill=\"#eee\""),
      (.meta.fields.source | to_entries[] | select(.value) as {key: $s, value: $source}
       | "fill=\"\(colours[($sources | index([$source])) % (colours | length)])\"" as $fill
       | (left + $bounds[$s] * $scale) as $x
       | box($x; $y; ($bounds[$s + 1] - $bounds[$s]) * $scale; "\($fill) fill-opacity=\".25\""),
         ($labels[$bounds[$s]:$bounds[$s + 1]] | scored_runs
          | box($x + .[0] * $scale; $y; (.[1] - .[0]) * $scale; $fill)));

([.[].meta.fields.source[] | values] | unique) as $sources
| (width / (map(.cu_seq_lens_q[-1]) | max)) as $scale
| (length * row_height + 12) as $legend
| "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 \(left + width + 8) \($legend + 28)\" font-family=\"sans-serif\" font-size=\"13\">",
  "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>",
  (to_entries[] | (8 + .key * row_height) as $y | .value | batch($y; $scale; $sources)),
  ($sources | to_entries[] | (left + .key * 100) as $x
   | box($x; $legend; 18; "fill=\"\(colours[.key % (colours | length)])\""), (.value | text($x + 24; $legend + 14))),
  ("pale: no loss; grey: unused" | text(left + ($sources | length) * 100; $legend + 14)),
  "</svg>"
