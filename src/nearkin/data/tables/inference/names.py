"""What a column's name says about its role."""

import re

from nearkin.data.spelling import fold_punctuation, split_words

CERTAIN_LABEL_NAMES = frozenset({"label", "labels", "target"})
LABEL_NAMES = CERTAIN_LABEL_NAMES | {"class", "classes", "classlabel", "classname", "类别", "标签", "분류", "ラベル"}

_SUBJECT_WORDS = (
    "subject|subj|patient|participant|person|user|customer|client|speaker|writer|author|student|animal|donor"
)
_KEY_WORDS = "id|no|nr|num|number|code|key|ref"
_ROW_NUMBER_NAMES = (
    r"u*id|idx|index|row|row[ _.]?(id|no|num|number|names?)|no\.?|nr\.?|#|unnamed: \d+|__index_level_\d+__"
    r"|(s|sl|sr|serial)[ _.]{0,2}(no\.?|number)|编号|序号|번호|番号"
)
_IDENTIFIER_NAME = re.compile(
    rf"(?i:{_ROW_NUMBER_NAMES}|.*[ _.-]id|id[ _.-].*|(passenger|image|sample|{_SUBJECT_WORDS})id)|.*[a-z](Id|ID)"
)
_KEY_NAME = re.compile(rf"(.* )?({_KEY_WORDS}|account|serial|record|case|sample|mrn|ssn)")
_SUBJECT_NAME = re.compile(rf"({_SUBJECT_WORDS}) ?({_KEY_WORDS}|name)?")
_ENTITY_NAMES = frozenset({"name", "session", "recording", "video", "trial", "device", "household", "mouse", "rat"})
_IMAGE_WORDS = frozenset({"file", "filename", "image", "img", "photo", "picture"})
_POSTAL_CODE_NAME = re.compile(r"(.*[ _.-])?(zip([ _-]?code)?|post(al)?[ _-]?code|plz)", re.IGNORECASE)
_DATE_WORDS = frozenset({"date", "datetime", "timestamp", "datum", "fecha", "dob", "birthday", "日期"})
_EVENT_NAME = re.compile(r"day|when|(created|updated|modified|joined|signup|born)( at| on| day)?")
_TIME_AXIS_NAMES = frozenset({"time", "ts", "unixtime", "epoch", "day", "week", "时间"})
_DIGITS = re.compile(r"\d+")


def is_label_name(name: str) -> bool:
    """Return whether `name` is a usual name of a label column. "y" is not, since it may be a coordinate."""
    return fold_punctuation(name) in LABEL_NAMES


def is_identifier_name(name: str) -> bool:
    """Return whether `name` is like id, row_number or customerID."""
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def is_key_name(name: str) -> bool:
    """Return whether `name` is like customer_no or "sample code", which names an identifier if no value repeats."""
    if get_name_stem(name) is not None:  # such as sample12
        return False
    return _KEY_NAME.fullmatch(" ".join(split_words(name))) is not None or is_subject_name(name)


def is_subject_name(name: str) -> bool:
    """Return whether `name` is like subject, patient_id or "speaker #"."""
    return get_name_stem(name) is None and _SUBJECT_NAME.fullmatch(" ".join(split_words(name))) is not None


def is_entity_name(name: str) -> bool:
    """Return whether `name` is like subject, session or customer_no, whose rows may belong together."""
    is_key = is_key_name(name) and not name.lower().endswith("code")  # a country code or a zip code is a category
    return is_key or is_subject_name(name) or fold_punctuation(name) in _ENTITY_NAMES


def is_image_name(name: str) -> bool:
    """Return whether `name` is like image, photo_no or filename."""
    return not _IMAGE_WORDS.isdisjoint(split_words(name)[:1])


def is_postal_code_name(name: str) -> bool:
    return _POSTAL_CODE_NAME.fullmatch(name) is not None


def is_date_name(name: str) -> bool:
    """Return whether `name` is like date, order_date or created_at."""
    words = split_words(name)
    return not _DATE_WORDS.isdisjoint(words[:1] + words[-1:]) or _EVENT_NAME.fullmatch(" ".join(words)) is not None


def is_time_axis_name(name: str) -> bool:
    """Return whether a sorted numeric column of this name is the time of each row."""
    return fold_punctuation(name) in _TIME_AXIS_NAMES | _DATE_WORDS


def get_name_stem(name: str) -> str | None:
    """Return a numbered name such as pixel12 without its digits, in lowercase. Return None for any other name."""
    stem = _DIGITS.sub("", name)
    return None if stem == name else stem.lower()
