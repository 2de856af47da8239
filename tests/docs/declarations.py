"""Lists the public declarations of the headers, with their signatures and comments.

Doxygen finds each declaration, with its scope, access, types and place. The comment is then taken
from that place as it is written, since it is Markdown already.
"""

import dataclasses
import functools
import pathlib
import re
import subprocess
import tempfile
import xml.etree.ElementTree as ET

HERE = pathlib.Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"

# How a signature reads for its caller. docs/reference.md explains the names that remain.
SPELLINGS = [
    (r"\btypename Tensor<T\.\.\.>::value_type|\btypename X::value_type", "T"),
    (r"\b(Tensor|ValuesAndIndices)<(\w+|detail::\w+<\w+>)\.\.\.>", r"\1<\2>"),
    (r"std::type_identity_t<((?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*)>", r"\1"),
    (r"detail::(ElementOf|RangeOf)<[^<>]*>", "T"),
    (r"detail::TensorOrNumber<[^<>]*>", "TensorOrNumber"),
    (r"detail::(Wide|SumOf|RealFor|default_device)\b", r"\1"),
    (r"detail::OptionalTensor\b", "Tensor"),
    (r"detail::TypedTensor\b", "TensorLike"),
    (r"detail::Scalar\b", "Number"),
    (r"detail::SizeArgument\b", "std::int64_t"),
    (r"detail::Factors\b", "std::vector<double>"),
    (r"detail::Logged\b", "TensorOrNumber"),
    (r"detail::SplitLength\b", "Number "),
    (r"detail::(Spread|ChannelValues|ErasingValue|tensorboard::Bins)\b", "NumberOrList"),
    (r"detail::io::ShownMetric\b", "std::pair<std::string, TensorOrNumber>"),
    (r"std::tuple<detail::SampleOf<D>\.\.\.>", "auto"),
    (r"detail::OwnedSchedule\b", "Schedule"),
    (r"\blockstep::(?!detail)|\b(inline|friend|virtual) | = default$", ""),
    # The caller does not need the name of a result's or an alias's internal type.
    (r"(?m)^(typename )?detail::\w+<[^(]*> (?=\w+\()", "auto "),
    (r"(?s)((using|concept) \w+) = .*(detail::|conditional_t|requires).*", r"\1"),
]
# Doxygen's spacing, and clang-format's in its place.
SPACINGS = [
    (r"(?<!<)< ", "<"),
    (r" >(?![>=]? ?\d)", ">"),
    (r" ?(&+|\*)(?= ?\.\.\.)", r"\1"),
    (r"(?<=[\w>]) (&+|\*)(?=\w)", r"\1 "),
    (r"(?<=[\w>]) (&+|\*)(?=$|[,)>])", r"\1"),
    (r" ?\.\.\.(?=\w)", "... "),
    (r" ?(?<![<>!=])=(?!=) ?", " = "),
]
# Members that the library alone calls, and overloads that take its untyped values, need no comment.
INTERNAL = re.compile(r"\blockstep_\w+|\b(extra_repr|forward_with_relu)\(|"
                      r"detail::(Term|Var|ProcessGroupImpl|MappedRows)\b")


@dataclasses.dataclass
class Declaration:
    kind: str  # Doxygen's, or "constructor".
    name: str
    header: str
    line: int
    signature: str
    comment: str
    members: list

    def is_internal(self):
        return not self.comment and INTERNAL.search(self.signature)


@functools.cache
def lines_of(header):
    return (INCLUDE / header).read_text(encoding="utf-8").splitlines()


def comment_at(header, line):
    """The `///<` comment after the declaration on this line, or the `///` comment above it."""
    lines, first, last = lines_of(header), line - 1, line - 1
    while re.search(r"=$", lines[last]):
        last += 1
    if "///<" in lines[last]:
        text = lines[last].split("///<")[1].strip()
        while more := re.match(r"\s*///<(.*)", lines[last := last + 1]):
            text += more[1]
        return text
    while not re.match(r"\s*(//|#|$)|(?!\s*requires).*[;{}:]\s*(//.*)?$", lines[first - 1]):
        first -= 1
    found = []
    while above := re.match(r"\s*//(/(?!<))? ?(.*)", lines[first := first - 1]):
        found += [above[2]] * bool(above[1])
    return "\n".join(reversed(found))


def text_of(element, tag):
    """The code in a child element, spaced as in the headers."""
    text = "".join(piece for child in element.findall(tag) for piece in child.itertext())
    parts = re.split(r'("[^"]*")', " ".join(text.split()))
    for pattern, replacement in SPACINGS:
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]
    return "".join(parts).strip()


def place_of(element):
    place = element.find("location").attrib
    return place.get("declfile", place["file"]), int(place.get("declline", place["line"]))


def template_of(element, arguments=""):
    """The template's head. It is left out if it has only plain types that are deduced."""
    parameters, is_plain = [], True
    for parameter in element.findall("templateparamlist/param"):
        text = f"{text_of(parameter, 'type')} {text_of(parameter, 'declname')}".strip()
        name, default = re.findall(r"\w+", text)[-1], text_of(parameter, "defval")
        if f"Tensor<{name}...>" in arguments:  # This pack always holds one type.
            text = text.replace("...", "")
        is_deduced = name in re.findall(r"\w+", arguments)
        is_plain = is_plain and text.startswith("class") and is_deduced and not default
        parameters.append(f"{text} = {default}" if default else text)
    head, constraint = f"template <{', '.join(parameters)}>", text_of(element, "requiresclause")
    # A negated constraint only keeps two overloads apart.
    if constraint and not re.search(r"!|detail::|requires", constraint):
        return f"{head} requires {constraint}\n"
    return "" if is_plain else f"{head}\n"


class Headers:
    """Doxygen's account of the headers."""

    def __init__(self, xml):
        self.compounds = {each.get("id"): each for path in sorted(xml.glob("*.xml"))
                          for each in ET.parse(path).iter("compounddef")}
        internal = self.compounds["namespacelockstep_1_1detail"]
        self.constants = {f"detail::{each.findtext('name')}": each
                          for each in internal.findall("sectiondef/memberdef[@kind='variable']")}

    def value_of(self, match):
        """The value of a default that is a constant of `detail`."""
        if (constant := self.constants.get(match[0])) is None:
            return match[0]
        type_, value = text_of(constant, "type").split()[-1], text_of(constant, "initializer")
        return value[2:] if value.startswith("=") else type_ + value

    def declare(self, element, kind, name, signature, members=()):
        signature = re.sub(r"detail::\w+", self.value_of, signature)
        for pattern, replacement in SPELLINGS:
            signature = re.sub(pattern, replacement, signature)
        header, line = place_of(element)
        return Declaration(kind, name, header, line, signature, comment_at(header, line), members)

    def member(self, element, scope="", owner=()):
        """Returns None for what is not listed. `owner` is a class's own name and its public one."""
        kind, name, type_ = element.get("kind"), element.findtext("name"), text_of(element, "type")
        if owner and element.get("static") == "yes":
            type_ = f"static {type_}"
        if kind == "define":
            signature = f"#define {name}" + "(...)" * bool(element.findall("param"))
        elif kind == "enum":
            values = ", ".join(value.findtext("name") for value in element.findall("enumvalue"))
            signature = f"enum class {name} {{ {values} }}"
        elif kind == "variable":
            value = text_of(element, "initializer")
            signature = f"{type_} {name}{text_of(element, 'argsstring')}{value}".replace("=", " =", 1)
        elif kind == "typedef":
            # An alias of a class in `detail` is that class's public name.
            for named in reversed(element.findall("type/ref[@kindref='compound']")):
                if not owner and named.text.startswith("detail::"):
                    members = self.members(self.compounds[named.get("refid")], name)
                    return self.declare(element, "struct", scope + name, f"struct {name}", members)
            signature = f"{template_of(element)}using {name} = {type_}"
        else:
            return self.function(element, type_, scope, owner)
        return self.declare(element, kind, scope + name, signature)

    def function(self, element, type_, scope, owner):
        kind, name = element.get("kind"), element.findtext("name").replace("< ", "<").replace(" >", ">")
        arguments = text_of(element, "argsstring")
        # These are friend classes, deduction guides, and definitions of what another scope declares.
        if not arguments or not (owner or type_) or re.match(r"(?!operator).*::", name):
            return None
        head = template_of(element, arguments)
        if "detail::Operands" in text_of(element, "requiresclause"):
            arguments = re.sub(r"const [AB]&", "TensorOrNumber", arguments)
        if owner and name == owner[0]:
            kind, name, type_ = "constructor", owner[1], "explicit" * (element.get("explicit") == "yes")
        found = self.declare(element, kind, scope + name, head + f"{type_} {name}{arguments}".strip())
        # Special members are listed only if a comment says something of them.
        is_special = owner and kind != "friend" and re.search(
            rf"^~|= (delete|default)$|^({owner[1]}|operator=)\((const )?{owner[0]}&", name + arguments)
        return None if is_special and not found.comment else found

    def members(self, compound, public_name):
        """A class's public members, with those that it inherits from a class in `detail`."""
        found = [each for base in compound.findall("basecompoundref[@prot='public'][@refid]")
                 if "detail::" in base.text
                 for each in self.members(self.compounds[base.get("refid")], public_name)
                 if each.kind != "constructor"]
        owner = (text_of(compound, "compoundname").split("::")[-1], public_name)
        own = [self.compound(self.compounds[each.get("refid")], is_nested=True)
               for each in compound.findall("innerclass[@prot='public']")]
        for each in compound.findall("sectiondef/memberdef[@prot='public']"):
            # Doxygen lists a member again for a definition outside its class, and for `using Base::f`.
            header, line = place_of(each)
            if header == place_of(compound)[0] and not re.match(r" *using [^=]*;", lines_of(header)[line - 1]):
                own.append(self.member(each, owner=owner))
        own = [each for each in own if each and not each.is_internal()]
        return found + sorted(own, key=lambda each: each.line)

    def compound(self, compound, is_nested=False):
        kind, full = compound.get("kind"), text_of(compound, "compoundname").removeprefix("lockstep::")
        name = full.split("::")[-1]
        bases = [re.sub(r"lockstep::(\w+::)*| ", "", base.text)
                 for base in compound.findall("basecompoundref[@prot='public']") if "detail::" not in base.text]
        signature = f"{template_of(compound)}{kind} {name}" + f" : public {', '.join(bases)}" * bool(bases)
        if kind == "concept":
            signature += " =" + text_of(compound, "initializer").split(" =", 1)[1]
        return self.declare(compound, kind, name if is_nested else full, signature, self.members(compound, name))

    def public(self):
        for compound in self.compounds.values():
            kind, scopes = compound.get("kind"), text_of(compound, "compoundname").split("::")
            if kind == "file":  # A macro is public if it has a comment.
                macros = map(self.member, compound.findall("sectiondef/memberdef[@kind='define']"))
                yield from (macro for macro in macros if macro.comment)
            elif scopes[0] != "lockstep" or "detail" in scopes:
                continue
            elif kind == "concept":
                yield self.compound(compound)
            elif kind == "namespace":
                scope = "".join(f"{part}::" for part in scopes[1:])
                members = (self.member(each, scope) for each in compound.findall("sectiondef/memberdef")
                           if "detail::" not in each.findtext("qualifiedname", ""))
                yield from (each for each in members if each and not each.is_internal())
                yield from (self.compound(self.compounds[each.get("refid")]) for each in compound.findall("innerclass"))


def inputs():
    """The headers that open a public namespace, and those that they include, which have their bases."""
    chosen = set()
    for path in INCLUDE.rglob("*.hpp"):
        text = path.read_text(encoding="utf-8")
        if re.search(r"(?m)^namespace lockstep(?!::detail)|^///.*\n#define", text) and "-inl" not in path.name:
            chosen |= {str(path.relative_to(INCLUDE)), *re.findall(r'#include "(lockstep/[\w/]+\.hpp)"', text)}
    return sorted(chosen)


def public_declarations():
    with tempfile.TemporaryDirectory() as output:
        settings = (HERE / "Doxyfile").read_text() + f'INPUT = {" ".join(inputs())}\nOUTPUT_DIRECTORY = "{output}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=INCLUDE, check=True)
        return list(Headers(pathlib.Path(output) / "xml").public())
