"""Label tables as people save them, and as public sets ship them."""

import csv
from itertools import combinations

import pytest
from test_sources import grey, levels, save, source

from harness import InputError
from harness_data.tables.labels import cells_with_several_labels


@pytest.fixture
def table(tmp_path):
    """Reads a table beside images whose grey levels are 7, 9 and 11."""

    def read(text, images=("a.png", "b.png", "c.png"), name="labels.csv", **options):
        for image, level in zip(images, (7, 9, 11), strict=False):
            save(tmp_path / image, grey(level))
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        dataset = source(use="csv", path=tmp_path / name, **options)
        assert str(tmp_path) not in "".join(dataset.notices)
        return dataset

    return read


def read_as(dataset):
    test, names = dataset.test(), dataset.class_names
    labels = [names[label] if names else label for label in test.labels]
    return list(zip(levels(test), labels, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b.png,10\nsub/é.png,2\n",
        "\ufeffLabel;File name\r\n10;a b.png\r\n\r\n2;sub\\é.png\r\n;\r\n",
        "a b.png\t1.0E+01\nsub/é.png\t2",
        'My labels\n\npath, label, note\n"a b.png", 10.0, x\nsub/é.png, 02, "y, z"\n',
        "Image labels\npath;label\na b.png;10,0\npath;label\nsub/é.png;2,0",
        "a b.png 10\n/sub/é.png   2\n",
        "# label path\n10 a b.png\n2 sub/é.png".replace("a b.png", '"a b.png"'),
        "2\nimage_name category\na b.png 10\nsub/é.png 2",
        "10,a b.png\n2,sub/é.png",
        ",id,label\n0,a b,[10]\n1,sub/e\u0301,[2]",
        "id,picture,label\n1,a b.png,10\n2,sub/é.png,2",
        "#|file|class\n1|a b.png|10\n2|sub/é.png|2",
        "Filename;Width;Height;Roi.X1;ClassId\na b.png;4;4;0;10\nsub/é.png;4;4;1;2",
    ],
)
def test_as_people_save_them(table, text):
    dataset = table(text, ["a b.png", "sub/é.png"])
    assert read_as(dataset) == [(7, 10), (9, 2)]
    assert (dataset.labelled_by_number, dataset.notices) == (True, ())


@pytest.mark.parametrize(
    ("name", "text", "images", "labels"),
    [
        (
            "val/val_annotations.txt",
            "v_0.JPEG\tn09\t0\t32\t44\t62\nv_1.JPEG\tn01\t52\t55\t57\t59\n",
            "val/images/v_0.JPEG val/images/v_1.JPEG",
            ["n09", "n01"],
        ),
        ("val.txt", "x.JPEG 65\ny.JPEG 970\n", "val/x.JPEG val/y.JPEG", [65, 970]),
        ("places.txt", "/a/x/1.jpg 0\n/b/y/1.jpg 4\n", "a/x/1.jpg b/y/1.jpg", [0, 4]),
        (
            "annotations/list.txt",
            "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n#SPECIES: 1:Cat 2:Dog\n"
            "Manx_1 3 1 2\npug_2 26 2 16\n",
            "images/Manx_1.jpg images/pug_2.jpg",
            [3, 26],
        ),
        ("train.csv", "id,label\n2.0,1\n1,2\n", "train/2.tif train/1.tif test/2.tif", [1, 2]),
        (
            "labels.csv",
            "id,breed\nf0,pug\n0a,dingo\n",
            "train/f0.jpg train/0a.jpg",
            ["pug", "dingo"],
        ),
        ("meta/test.txt", "pie/1\nsoup/2\n", "images/pie/1.jpg images/soup/2.jpg", ["pie", "soup"]),
        (
            "v.txt",
            "10 Boeing 707\n11 DC-3\n",
            "images/10.jpg images/11.jpg",
            ["Boeing 707", "DC-3"],
        ),
        ("truth.csv", "image,MEL,NV\nx,0.0,1.0\ny,1.0,0.0\n", "x.jpg y.jpg", ["NV", "MEL"]),
        ("hot.txt", "x.png 0 0 1\ny.png 1 0 0\n", "x.png y.png", [2, 0]),
    ],
)
def test_as_public_sets_ship_them(table, name, text, images, labels):
    assert read_as(table(text, images.split(), name)) == list(zip((7, 9), labels, strict=True))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("root", [None, ".", "images"])
def test_a_competitions_table_of_ids(real_data, named, root):
    folder = real_data / "data" / "imagenet-like"
    options = {"path_column": "ImageId", "label_column": "TrueLabel"} if named else {}
    path = folder / "dev_dataset.csv"
    test = source(use="csv", path=path, root=root and folder / root, **options).test()
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert list(test.labels) == [int(row["TrueLabel"]) for row in rows]
    assert test.images.name(5) == str(folder / "images" / f"{rows[5]['ImageId']}.png")


def test_columns_are_chosen_by_position(table):
    text = "0 5 a.png 3\n1 6 b.png 4".replace(" ", "\t")
    assert read_as(table(text, path_column=3, label_column=4)) == [(7, 3), (9, 4)]
    assert read_as(table("0,1\na.png,3\nb.png,4", label_column=2)) == [(7, 3), (9, 4)]
    with pytest.raises(InputError, match="count from 1 to 4"):
        table(text, label_column=0)
    with pytest.raises(InputError, match=r":1: .*gone does not exist"):
        table("gone,cat\na,cat\nb,dog", label_column=2)


def test_a_folder_of_images_is_never_guessed_in_silence(table):
    assert "'pics'" in table("a.png,1", ["pics/a.png"]).notices[0]
    with pytest.raises(InputError, match=r"masks and pics.*root"):
        table("a.png,1", ["masks/a.png"])
    with pytest.raises(InputError, match=r"x\.jpg or x\.png"):
        table("id,label\nx,1", ["x.png", "x.jpg"])


class TestSplits:
    @pytest.mark.parametrize(
        ("header", "train", "test"),
        [
            *((name, "train", "test") for name in ("split", "set", "Subset", "phase", "data set")),
            ("Usage", "Training", "Validation"),
            ("anything", "TRAIN", "val"),
            ("is_training_image", "1", "0"),
            ("is_valid", "False", "True"),
        ],
    )
    def test_the_usual_columns(self, table, header, train, test):
        dataset = table(f"path,label,{header}\na.png,ant,{train}\nb.png,bee,{test}")
        assert (read_as(dataset), levels(dataset.train())) == ([(9, "bee")], [7])
        assert (dataset.notices, dataset.labelled_by_number) == ((), False)

    def test_rows_that_are_left_out_are_reported_and_can_be_chosen(self, table):
        text = "path,label,set\na.png,0,val\nb.png,1,test\nc.png,2,val"
        assert read_as(table(text)) == [(9, 1)]
        assert "2 rows of the split 'val'" in table(text).notices[0]
        assert read_as(table(text, split="val")) == [(7, 0), (11, 2)]
        assert "1 row of the split 'test'" in table(text, split="val").notices[0]
        for options in ({"split": ["test", "val"]}, {"split_column": False}):
            assert (len(table(text, **options).test()), table(text, **options).notices) == (3, ())

    def test_rows_that_are_left_out_need_no_label_and_no_image(self, table):
        assert read_as(table("path,label,set\na.png,3,val\nx.png,,test", split="val")) == [(7, 3)]

    def test_unusual_values_must_be_chosen(self, table):
        text = "path,label,partition\na.png,0,0\nb.png,1,2"
        with pytest.raises(InputError, match=r":2: .*`split: 0`.*`split_column: false`"):
            table(text)
        assert read_as(table(text, split=2)) == [(9, 1)]

    def test_other_columns_like_a_split(self, table):
        text = "path,label,split,set\na.png,0,train,test\nb.png,1,test,train"
        with pytest.raises(InputError, match="split and set could each be"):
            table(text)
        assert read_as(table(text, split_column="set")) == [(7, 0)]
        assert "'fold'" in table("path,label,fold\na.png,0,0\nb.png,1,1").notices[0]
        with pytest.raises(InputError, match="no column of splits"):
            table("a.png,0", split="val")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,cat\na.png,dog",
        "path,label\na.png,3 7\nb.png,2",
        'path,label\na.png,"3,0"\nb.png,2',
        "path,labels\na.png,cat|dog\nb.png,ant",
        "path,labels\na.png,cat;dog\nb.png,ant",
        'path,tags\na.png,"cat, dog"\nb.png,cat',
        "path,tags\na.png,cat dog\nb.png,cat\nc.png,dog",
        "path,label\na.png,\"['cat', 'dog']\"\nb.png,['cat']",
        "path,label\na.png,cat,dog\nb.png,cat",
        "a.png 3 7\nb.png 2",
        "a.png 0 1 1\nb.png 1 0 0",
        "path,cat,dog\na.png,1,1\nb.png,0,1",
        "path,age,bald,smiling\na.png,40,1,1\nb.png,30,-1,1",
        "path,label1,label2\na.png,cat,dog\nb.png,ant,bee",
    ],
)
def test_multi_label_tables_are_named(table, text):
    with pytest.raises(InputError, match="multi-label"):
        table(text)


@pytest.mark.parametrize(
    "names",
    [
        ["truck", "pickup truck", "sports car"],
        ["red car", "blue car", "red van"],
        ["tench, Tinca tinca", "missile", "hen, biddy"],
    ],
)
def test_names_of_several_words_are_one_class(table, names):
    rows = "".join(f'{file}.png,"{name}"\n' for file, name in zip("abc", names, strict=True))
    assert [name for _, name in read_as(table(rows))] == names


def test_words_that_combine_freely_are_labels_and_a_fixed_pattern_is_not():
    cards = [f"{rank} of {suit}" for rank in ("ace", "two", "six", "ten") for suit in "wxyz"]
    assert not cells_with_several_labels([*cards, "joker"])
    tags = [
        " ".join(each) for n in (2, 3) for each in combinations(("haze", "road", "mine", "sea"), n)
    ]
    assert cells_with_several_labels(tags) == set(tags)


def test_a_name_that_reads_like_a_list_can_be_kept(table):
    assert table("a.png,x|y\nb.png,x", whole_labels=True).class_names == ("x", "x|y")


def test_comments_and_repeats_are_reported(table):
    dataset = table("a.png,1\n#c.png,2\n#b.png,3\na.png,1", ["a.png", "#b.png"])
    assert read_as(dataset) == [(7, 1), (9, 3), (7, 1)]
    comment, repeat = dataset.notices
    assert "1 row of labels.csv marked as a comment" in comment and "again in 1 row" in repeat


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path,label\na.png,1\nx.png,2", r"labels\.csv:3: .*x\.png does not exist"),
        ("x.png,1\na.png,2", r":1: .*x\.png does not exist"),
        ("id,label\nx,1\ny,2", r":2: .*x does not exist.*root"),
        ("a.png\nb.png,2", ":1: expected a class"),
        ("path,label\na.png,", ":2: expected a class"),
        ("path,label\na.png,#DIV/0!", ":2: expected a class"),
        ("path,label\na.png,1\na.png,2\na.png,about 3", "except 'about 3'"),
        ("picture,kind\na.png,1", "label_column"),
        ("path,TrueLabel,target\na.png,1,2", "several columns.*TrueLabel, target"),
        ("1 a.png\n2 b.png\n3 c.png", "label_column"),
        ("a.png\nb.png", "no labels"),
        ("a.png,2\nb.png,1.000", ":2: .*thousands"),
        ("a.png,cat\nb.png,cat.", "or a dot"),
        ("path,label\na.png,1\n,2", ":3: .*blank cell"),
        ("path,label,is_train\na.png,1,0\nb.png,2,n/a", ":3: .*'n/a'"),
        ("path,label\n", "no images"),
        ("", "expected the columns"),
        ('path,label,note\na.png,1,"big\nb.png,2,small', ":2: a quote is never closed"),
        ("path,label\na.png,cat\nb.png,Cat", "differ only in case"),
    ],
)
def test_mistakes_are_named(table, text, words):
    with pytest.raises(InputError, match=words):
        table(text)


@pytest.mark.parametrize(
    "text",
    [
        "0 a.png 10\n1 b.png 2",
        "1,a.png,10\n2,b.png,2",
        "0\t10\ta.png\n1\t2\tb.png",
        "0 10 a.png\n1 2 b.png",
        "id file label\n71 a.png 10\n5 b.png 2",
    ],
)
def test_rows_that_start_with_an_id(table, text):
    assert read_as(table(text)) == [(7, 10), (9, 2)]


def test_an_id_that_could_be_the_label_asks_for_the_column(table):
    text = "71 a.png 10\n5 b.png 2"
    with pytest.raises(InputError, match="label_column"):
        table(text)
    assert read_as(table(text, label_column=3)) == [(7, 10), (9, 2)]


def test_a_name_may_start_with_a_number_and_a_space(table):
    dataset = table("0 a.png 10\n1 b.png 2", ["0 a.png", "1 b.png", "a.png"])
    assert read_as(dataset) == [(7, 10), (9, 2)]
