# The steps of variants.mk, which sets the variables that they read from the environment.

def refuse: "variants.mk: \(.)\n" | halt_error(1);

def trimmed:
    if .[:1] == " " or .[:1] == "\t" or .[:1] == "\u00a0" then .[1:] | trimmed
    elif .[-1:] == " " or .[-1:] == "\t" or .[-1:] == "\u00a0" then .[:-1] | trimmed
    else . end;

# The rows of the input, as {line, text}. A row goes on while one of its quotes is open.
def rows:
    foreach (inputs, null | if . then rtrimstr("\r") | (split("\r") | .[0] //= "")[] else . end) as $line
        ({count: 0};
         if $line == null then
             if .open then "\(env.CSV):\(.line): a quote is never closed" | refuse else .text = null end
         else
             .count += 1
             | if .open then .text += "\n" + $line else .line = .count | .text = ($line | ltrimstr("\ufeff")) end
             | .open = (.text != "" and (.text | split("\"") | length % 2 == 0))
         end;
         select(.text and (.open | not)) | {line, text});

# Of the parts between quotes, the odd ones are quoted, and an empty even one is a doubled quote.
def cells($delimiter):
    split("\"") as $parts
    | reduce range($parts | length) as $i ([""];
        $parts[$i] as $part
        | if $i % 2 == 1 then .[-1] += $part
          elif $part != "" then ($part | split($delimiter)) as $more | .[-1] += $more[0] | . + $more[1:]
          elif $i > 0 and $i + 1 < ($parts | length) then .[-1] += "\""
          else . end);

def places($name): map(trimmed | ascii_downcase) | indices([$name | ascii_downcase]);

def column($name):
    places($name)
    | if length == 1 then .[0] else "\(env.CSV) has \(length) columns named \($name | tojson)" | refuse end;

# Reads past any title, up to the row that names the mutants' column.
def header:
    .text as $text
    | first((",", "\t", ";", "|") as $delimiter | {$delimiter, cells: ($text | cells($delimiter))}
            | select(.cells | places(env.MUTANT_COLUMN) != []))
    | .mutant = (.cells | column(env.MUTANT_COLUMN))
    | .protein = (.cells | if env.PROTEIN_COLUMN == "" then null else column(env.PROTEIN_COLUMN) end)
    | if .cells | places(env.SCORE) == [] then .
      else "\(env.CSV) has a column \(env.SCORE | tojson) already; give another name as SCORE=..." | refuse end;

# From the documents of single letters: the id of each, and the special tokens around it.
def vocabulary:
    .[0] as $a | .[2] as $c
    | (first(range($a.input_ids | length) | select($a.input_ids[.] != $c.input_ids[.]))
       // ("\(env.TOKENIZER) has no token for each amino acid" | refuse)) as $at
    | {meta: $a.meta, opening: $a.input_ids[:$at], closing: $a.input_ids[$at + 1:],
       ids: (map(select(.input_ids | length == ($a.input_ids | length)) | {(.text): .input_ids[$at]}) | add)}
    | .known = (.ids | map_values(select([.] | inside($a.meta.special_ids // []) | not)));

# The residues of each protein by its name, in upper case and without a closing *.
def residues_by_name:
    group_by(.name)
    | map({key: .[0].name,
           value: (map(.input_ids | implode | ascii_upcase | rtrimstr("*") | split("")) | unique)})
    | from_entries;

def protein_name($header; $proteins):
    if $header.protein then .[$header.protein] | trimmed
    elif env.PROTEIN != "" then env.PROTEIN
    elif $proteins | length == 1 then $proteins | keys[0]
    else error("\(env.FASTA) has \($proteins | length) proteins; say which with PROTEIN=name or PROTEIN_COLUMN=column")
    end
    | if $proteins[.] | length == 1 then .
      else error("\(env.FASTA) has \($proteins[.] | length) sequences named \(tojson)") end;

# From A24G to the token's offset in its document, and the two ids.
def substitution($residues; $vocabulary; $first):
    . as $text | .[:1] as $from | .[-1:] as $to
    | if $vocabulary.known[$from] and $vocabulary.known[$to]
         and (.[1:-1] | ltrimstr("-") | explode | length > 0 and all(48 <= . and . <= 57))
      then (.[1:-1] | tonumber) - $first
      else error("\(tojson) is not a substitution such as A24G, of residues that the model knows") end
    | if . < 0 or . >= ($residues | length) then
          error("\($text) is outside the protein, whose positions are \($first) to \($first + ($residues | length) - 1)")
      elif $residues[.] != $from then
          error("\($text) does not match the protein, which has \($residues[.]) there if its first residue is FIRST_POSITION=\($first)")
      else {offset: (. + ($vocabulary.opening | length)), from: $vocabulary.ids[$from], to: $vocabulary.ids[$to]}
      end;

def variant($header; $proteins; $vocabulary; $first):
    if length == ($header.cells | length) then .
    else error("the row has \(length) cells, but the header \($header.cells | length)") end
    | protein_name($header; $proteins) as $name
    | {cells: ., $name,
       substitutions: (.[$header.mutant] | ascii_upcase | split(":") | .[0] //= ""
                       | map(trimmed | substitution($proteins[$name][0]; $vocabulary; $first)))}
    | if .substitutions | length == (unique_by(.offset) | length) then .
      else error("\(.cells[$header.mutant]) changes one position twice") end;

# Checks the table. Gives a line with its header and what `documents` needs, then one for each row.
def variants($fasta; $alphabet):
    ($fasta | residues_by_name) as $proteins | ($alphabet | vocabulary) as $vocabulary
    | (env.FIRST_POSITION
       | if test("^-?[0-9]+$") then tonumber else "FIRST_POSITION=\(.) is not a whole number" | refuse end) as $first
    | foreach (rows, null) as $row ({};
        if $row.text // "" | split("\ufffd") | length > 1 then
            "\(env.CSV):\($row.line): this is not UTF-8; save the table as CSV in UTF-8" | refuse
        elif .header then .begun = true
        elif $row then .header = ([$row | header] | .[0])
        else "\(env.CSV) has no column \(env.MUTANT_COLUMN | tojson); give its name as MUTANT_COLUMN=..." | refuse
        end;
        .header as $header | select($header and $row)
        | if .begun | not then {header: $header.cells, $proteins, $vocabulary}
          else $row.text | cells($header.delimiter) | select(any(trimmed != "") and . != $header.cells)
              | try variant($header; $proteins; $vocabulary; $first)
                catch ("\(env.CSV):\($row.line): \(.)" | refuse)
          end);

# A document for each protein that has a variant, with a loss mask on the positions that change.
def documents:
    input as {$proteins, $vocabulary}
    | reduce (inputs | .name as $name | .substitutions[] | [$name, .offset]) as $place ({}; setpath($place; 1))
    | if . == {} then "\(env.CSV) has no variants" | refuse else . end
    | to_entries[] as {key: $name, value: $changed}
    | $proteins[$name][0]
    | map($vocabulary.ids[.] // ("\(env.FASTA): \($name) has \(tojson), which is no residue" | refuse))
    | ($vocabulary.opening + . + $vocabulary.closing) as $ids
    | {input_ids: $ids, loss_mask: [range($ids | length) | $changed[.] // 0], $name, meta: $vocabulary.meta};

def csv_row:
    map(if contains("\"") or contains(",") or contains("\n") then [.] | @csv else . end) | join(",");

def scores($marginals):
    (reduce $marginals[] as $token ({}; setpath([$token.name, $token.offset]; $token.log_probs))) as $log_probs
    | (input.header + [env.SCORE] | csv_row),
      (inputs | $log_probs[.name] as $at
       | (.substitutions | map($at[.offset] as $p | $p[.to] - $p[.from]) | add) as $score
       | .cells + [$score * 1e6 | round / 1e6 + 0 | tostring] | csv_row);
