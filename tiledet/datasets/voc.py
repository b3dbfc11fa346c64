"""PASCAL VOC's format: an XML file for each picture."""

import io
from contextlib import suppress
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from tiledet.datasets.dataset import (
    Dataset,
    Label,
    LabelledPicture,
    enclose_turned,
    parse_flag,
    parse_number,
    parse_size,
    require_upright,
)
from tiledet.datasets.files import PictureFolder, read_bytes
from tiledet.errors import SettingError
from tiledet.labels import plain_name
from tiledet.result import Result


def is_annotation(file: Path) -> bool:
    """Whether an XML file holds labels of any tool. A GIS or a camera leaves others beside its pictures."""
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        for _, root in ElementTree.iterparse(io.BytesIO(read_bytes(file).lstrip()), ["start"]):
            return _name_tag(root).startswith("annotation")
    return not file.name.lower().endswith(".aux.xml")  # damaged labels must be named, and not passed over


def read_voc(path: Path, files: list[Path], images: Path) -> Dataset:
    """`files` are the XML files of the folder `path`."""
    folder, pictures, missing = PictureFolder(images), [], {}
    class_id_of: dict[str, int] = {}
    for file in files:
        annotation = _read_xml(file)
        try:
            size_wh = parse_size(_find_text(annotation, "size/width"), _find_text(annotation, "size/height"))
            labels = [_parse_object(element, class_id_of) for element in annotation.findall("{*}object")]
        except ValueError as error:
            raise SettingError(f"Mend {file}: {error}.") from None
        # The file's own name comes first, since renaming a pair leaves the old name in <filename>.
        name = file.relative_to(path).with_suffix(".jpg").as_posix()
        stated = _find_text(annotation, "filename") or name
        if picture := folder.find(name) or folder.find(stated):
            pictures.append(LabelledPicture.of(picture.name, picture, size_wh, labels))
        else:
            missing[file] = stated
    if missing:
        raise folder.explain_missing(list(missing.values()), next(iter(missing)))
    dataset = Dataset(path, tuple(class_id_of), tuple(pictures))
    return dataset.regroup(sorted(class_id_of), {name: name for name in class_id_of})


def _read_xml(file: Path) -> ElementTree.Element:
    content = read_bytes(file).lstrip()
    try:
        root = ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise SettingError(f"{file} is not valid XML ({error}). Mend it, and save it as UTF-8.") from None
    except (ValueError, LookupError):
        raise SettingError(f"{file} declares an encoding that cannot be read. Save it as UTF-8.") from None
    if _name_tag(root) != "annotation":
        raise SettingError(f"{file} is not a VOC <annotation>. Export the labels as COCO, YOLO or VOC.")
    if any(_name_tag(each) == "object" for child in root for each in child.iter() if each is not child):
        raise SettingError(f"{file} is not in VOC's form: each <object> must lie directly in <annotation>.")
    return root


def _name_tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _find_text(element: ElementTree.Element, path: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in path.split("/")), "").strip()


def _parse_object(element: ElementTree.Element, class_id_of: dict[str, int]) -> Label:
    """A new name is added to `class_id_of`."""
    name = plain_name(_find_text(element, "name"))
    corners = [_find_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not (name and all(corners)):
        raise ValueError(
            "each <object> needs a <name>, and a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax>"
        )
    x1, y1, x2, y2 = map(parse_number, corners)
    xyxy = (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2)  # VOC counts pixels from 1, and includes both ends
    require_upright(lambda tag: element.findtext(f".//{{*}}{tag}", "").strip())
    attributes = {
        _find_text(each, "name"): _find_text(each, "value") for each in element.findall("{*}attributes/*")
    }
    return Label(
        enclose_turned(xyxy, parse_number(attributes.get("rotation") or 0)),
        class_id_of.setdefault(name, len(class_id_of)),
        parse_flag(_find_text(element, "difficult")),
    )


def to_voc(result: Result, picture: str) -> bytes:
    def add(parent: ElementTree.Element | None, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.Element(tag) if parent is None else ElementTree.SubElement(parent, tag)
        for name, value in children.items():  # XML has no way to hold a control character
            text = "".join(letter if letter.isprintable() else "?" for letter in str(value))
            ElementTree.SubElement(element, name).text = text
        return element

    path = PurePosixPath("JPEGImages", picture)
    root = add(None, "annotation", folder=path.parent, filename=path.name)
    add(root, "size", width=result.width, height=result.height, depth=3)
    for found in result:
        x1, y1, x2, y2 = map(round, found.box)
        element = add(root, "object", name=found.label, pose="Unspecified", truncated=0, difficult=0)
        # VOC numbers pixels from 1, and names the last one that is inside.
        add(element, "bndbox", xmin=min(x1 + 1, x2), ymin=min(y1 + 1, y2), xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8") + b"\n"
