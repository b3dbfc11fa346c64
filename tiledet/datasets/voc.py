"""PASCAL VOC's format: an XML file for each picture."""

from pathlib import Path
from xml.etree import ElementTree

from tiledet.datasets.dataset import Dataset, Label, LabelledPicture, parse_flag, parse_number, parse_size
from tiledet.datasets.files import PictureFolder, read_text
from tiledet.errors import SettingError


def read_voc(path: Path, files: list[Path], images: Path) -> Dataset:
    """`files` are the XML files of the folder `path`."""
    folder, pictures = PictureFolder(images), []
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
        picture = folder.find(name) or folder.require(_find_text(annotation, "filename") or name, file)
        pictures.append(LabelledPicture.of(picture.name, picture, size_wh, labels))
    dataset = Dataset(path, tuple(class_id_of), tuple(pictures))
    return dataset.regroup(sorted(class_id_of), {name: name for name in class_id_of})


def _read_xml(file: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        raise SettingError(f"{file} is not valid XML ({error}). Mend it.") from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise SettingError(f"{file} is not a VOC <annotation>. Export the labels as COCO, YOLO or VOC.")
    return root


def _find_text(element: ElementTree.Element, path: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in path.split("/")), "").strip()


def _parse_object(element: ElementTree.Element, class_id_of: dict[str, int]) -> Label:
    """A new name is added to `class_id_of`."""
    name = _find_text(element, "name")
    corners = [_find_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not (name and all(corners)):
        raise ValueError(
            "each <object> needs a <name>, and a <bndbox> with <xmin>, <ymin>, <xmax> and <ymax>"
        )
    x1, y1, x2, y2 = map(parse_number, corners)
    xyxy = (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2)  # VOC counts pixels from 1, and includes both ends
    return Label(
        xyxy, class_id_of.setdefault(name, len(class_id_of)), parse_flag(_find_text(element, "difficult"))
    )
