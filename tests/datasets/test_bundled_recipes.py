"""Each bundled recipe on synthetic files, with the codes that each dataset documents."""

import io

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import decode_image
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.datasets.inspection import describe_leaks
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.recipe_loader import list_bundled_recipes, load_recipe
from tests.datasets.dataset_factories import make_image_bytes

FULL_CROP = {"crop_box": [0, 0, 1, 1]}
LANDMARKS = np.stack([np.linspace(21, 121, 68), np.linspace(11, 91, 68)], axis=1)
FER_EMOTIONS = ["angry", "disgust", "fear", "happy", "sad", "surprise", "neutral"]
AFFECTNET_EMOTIONS = ["neutral", "happy", "sad", "surprise", "fear", "disgust", "angry"]


def make_pts_file(landmarks):
    rows = "\n".join(f"{x} {y} " for x, y in landmarks)
    return f"version: 1\nn_points:  {len(landmarks)}\n{{\n{rows}\n}}"


def serialize_value(save, value):
    buffer = io.BytesIO()
    save(buffer, value)
    return buffer.getvalue()


def make_mat_file(**landmarks):
    return serialize_value(savemat, landmarks | {"Pose_Para": np.array([[0, -0.7, 0, 0, 0, 0, 1]])})


@pytest.mark.parametrize("name", list_bundled_recipes())
def test_recipe_loads_and_dataset_recipe_has_credit(name):
    recipe = load_recipe(name)
    assert recipe.name is None or (recipe.name == name and recipe.credit and recipe.terms)


@pytest.mark.parametrize("file_name, padding", [("fer2013.csv", ""), ("icml_face_data.csv", " ")])
def test_fer2013_csv(prepare, file_name, padding):
    usages = ["Training"] * 5 + ["PublicTest", "PrivateTest"]
    rows = [
        f"{code},{' '.join([str(code)] * 48 + ['9'] * 2256)},{usages[code]}" for code in range(7)
    ]
    dataset = prepare(
        "fer2013", files={file_name: "\n".join([f"emotion,{padding}pixels,{padding}Usage", *rows])}
    )
    assert dataset.get_labels("emotion") == FER_EMOTIONS
    assert [dataset.splits[f"0000{index}.png"] for index in (5, 6)] == ["val", "test"]
    pixels = decode_image(next(dataset.shards.read("test")).image_bytes, "")
    assert pixels.shape == (48, 48, 3) and pixels[0, 47, 0] == 6 and pixels[47, 0, 0] == 9


def test_fer2013_directories_take_split_from_file_name(prepare):
    names = [f"train/{emotion}/Training_1.jpg" for emotion in FER_EMOTIONS]
    dataset = prepare("fer2013", *names, "test/sad/PublicTest_1.jpg", "test/sad/PrivateTest_1.jpg")
    assert [dataset.records[name].faces.emotion[0] for name in names] == FER_EMOTIONS
    assert dataset.splits["test/sad/PublicTest_1.jpg"] == "val"
    assert dataset.splits["test/sad/PrivateTest_1.jpg"] == "test"
    assert dataset.info.crops and dataset.faces.approximate.all()


@pytest.mark.parametrize("parent", ["", "Manually_Annotated/"])
def test_affectnet_full_release(prepare, parent):
    landmark_cell = ";".join(map(str, LANDMARKS.ravel()))
    rows = [
        f"1/{code:02d}.jpg,10,5,80,90,{landmark_cell},{code},{-2 if code > 8 else 0.5},0"
        for code in range(11)
    ]
    header = "subDirectory_filePath,face_x,face_y,face_width,face_height,facial_landmarks,expression,valence,arousal"  # noqa: E501
    files = {
        "lists/training.csv": "\n".join([header, *rows, "1/11.jpg,NULL,NULL,NULL,NULL,NULL,1,0,0"]),
        "lists/validation.csv": f"2/a.jpg,10,5,80,90,{landmark_cell},1,-0.25,0",
    }
    images = [*(f"1/{index:02d}.jpg" for index in range(12)), "2/a.jpg"]
    dataset = prepare(
        "affectnet", *(f"{parent}Manually_Annotated_Images/{name}" for name in images), files=files
    )
    assert dataset.get_labels("emotion") == [*AFFECTNET_EMOTIONS, None, None, None, "happy"]
    assert dataset.get_labels("valence")[-3:] == [[0.5, 0.5], None, [-0.25, -0.25]]
    assert dataset.faces.boxes.tolist() == [[10, 5, 90, 95]]
    assert dataset.notes[Note.ATTRIBUTE_UNCERTAIN.with_detail("emotion")] == 3
    assert len(dataset.records) == len(images) - 2
    assert dataset.splits[f"{parent}Manually_Annotated_Images/2/a.jpg"] == "val"


def test_affectnet_2021_release(prepare):
    files = {
        f"val_set/annotations/{code}_{suffix}.npy": serialize_value(np.save, np.array(value))
        for code in range(8)
        for suffix, value in {
            "exp": str(code),
            "val": "-0.5",
            "aro": "1",
            "lnd": LANDMARKS.ravel(),
        }.items()
    }
    dataset = prepare(
        "affectnet", *(f"val_set/images/{index}.jpg" for index in range(8)), files=files
    )
    assert dataset.get_labels("emotion") == [*AFFECTNET_EMOTIONS, None]
    np.testing.assert_allclose(dataset.faces.landmarks[0], LANDMARKS, atol=1e-4)


def test_rafdb(prepare):
    stems = [f"train_0000{code}" for code in range(1, 8)]
    files = {
        "basic/EmoLabel/list_patition_label.txt": "".join(
            f"{stem}.jpg {stem[-1]}\n" for stem in stems
        )
    }
    for index, stem in enumerate(stems):
        files[f"basic/Annotation/boundingbox/{stem}_boundingbox.txt"] = "10.5 20 90 80 "
        attribute_lines = f"{index % 3}\n{index % 3}\n{index % 5}\n"
        files[f"basic/Annotation/manual/{stem}_manu_attri.txt"] = "30\t40\n" * 5 + attribute_lines
    dataset = prepare("rafdb", *(f"basic/Image/original/{stem}.jpg" for stem in stems), files=files)
    assert dataset.get_labels("emotion") == [
        "surprise",
        "fear",
        "disgust",
        "happy",
        "sad",
        "angry",
        "neutral",
    ]
    assert dataset.get_labels("gender")[:3] == ["male", "female", None]
    assert dataset.get_labels("age")[:5] == [[0, 3], [4, 19], [20, 39], [40, 69], [70, 100]]
    assert dataset.faces.boxes.tolist() == [[10.5, 20, 90, 80]]
    assert dataset.faces.landmarks.tolist() == [[[30, 40]] * 5]


def test_utkface(prepare):
    names = ["24_0_1_2017 .jpg.chip.jpg", "39_1_2017.jpg.chip.jpg", "55_1_4_2017jpg.chip.jpg"]
    files = {"landmark_list_part3.txt": f"24_0_1_2017 .jpg {'7 -8 ' * 68}\n"}
    dataset = prepare(
        "utkface", *(f"UTKFace/{name}" for name in names), f"crop_part1/{names[0]}", files=files
    )
    assert dataset.get_labels("gender") == ["male", "female"]
    assert dataset.get_labels("age") == [[24, 24], [55, 55]]
    assert [record.groups["race"] for record in dataset.records.values()] == ["Black", "Other"]
    assert dataset.faces.landmarks.tolist() == [[[7, -8]] * 68]
    assert dataset.notes[Note.EXCLUDED_PATTERN] == 1


@pytest.mark.parametrize("age", ["9-Mar", "03-Sep", "Oct-19", "3/9/2024"])
def test_fairface_rejects_ages_converted_to_dates(prepare, age):
    header = "file,age,gender,race,service_test\n"
    rows = "val/1.jpg,{},Male,East Asian,False\nval/2.jpg,more than 70,Female,Indian,True\n"

    def prepare_with_age(age):
        files = {"fairface_label_val.csv": header + rows.format(age)}
        return prepare("fairface", "val/1.jpg", "val/2.jpg", files=files)

    dataset = prepare_with_age("3-9")
    assert dataset.get_labels("age") == [[3, 9], [70, 100]] and dataset.get_labels("gender") == [
        "male",
        "female",
    ]
    assert dataset.records["val/1.jpg"].groups["race"] == "East Asian"
    with pytest.raises(UserError, match=rf"val.csv, line 2: age '{age}'.*into a date"):
        prepare_with_age(age)


def test_adience(prepare):
    labels = [("(25, 32)", "m"), ("35", "f"), ("None", "u"), ("(25, 23)", "")]
    rows = [
        f"u\t{index}.jpg\t1\t{age}\t{gender}\t0\t9\t900\t900"
        for index, (age, gender) in enumerate(labels)
    ]
    header = "user_id\toriginal_image\tface_id\tage\tgender\tx\ty\tdx\tdy"
    images = [f"faces/u/coarse_tilt_aligned_face.1.{index}.jpg" for index in range(4)]
    dataset = prepare("adience", *images, files={"fold_4_data.txt": "\n".join([header, *rows])})
    assert dataset.get_labels("gender") == ["male", "female", None, None]
    assert dataset.get_labels("age") == [[25, 32], [35, 35], None, [25, 32]]
    assert set(dataset.splits.values()) == {"val"} and dataset.faces.approximate.all()


def test_afad(prepare):
    names = ["AFAD-Full/15/111/109008-0.jpg", "AFAD-Full/72/112/5-1.jpg"]
    dataset = prepare("afad", *names, files={"AFAD-Full/15/111/Thumbs.db": ""})
    assert dataset.get_labels("gender") == ["male", "female"]
    assert dataset.get_labels("age") == [[15, 15], [72, 72]]
    assert dataset.records[names[0]].person == "109008"


def test_agedb(prepare):
    names = ["AgeDB/1_WillSmith _35_m.jpg", "AgeDB/2_MariaCallas_101_f.jpg"]
    with pytest.raises(UserError, match="--model"):
        prepare("agedb", *names)
    dataset = prepare("agedb", *names, **FULL_CROP)
    assert dataset.get_labels("gender") == ["male", "female"]
    assert dataset.get_labels("age") == [[35, 35], [101, 101]]
    assert dataset.records[names[0]].person == "WillSmith"


@pytest.mark.parametrize("name", ["megaage", "megaage_asian"])
def test_megaage_lists_are_joined_by_line(prepare, name):
    files = {"list/train_name.txt": "2.jpg\n1.jpg\n", "list/train_age.txt": "20.0\n10\n"}
    files |= {"list/test_name.txt": "1.jpg", "list/test_age.txt": "0"}
    images = ["test/1.jpg", "train/1.jpg", "train/2.jpg"]
    dataset = prepare(name, *images, files=files, **FULL_CROP)
    assert (
        dataset.get_labels("age") == [[0, 0], [10, 10], [20, 20]]
        and dataset.splits["test/1.jpg"] == "val"
    )
    with pytest.raises(UserError, match="joined by line"):
        prepare(name, *images, files=files | {"list/train_age.txt": "20\n"}, **FULL_CROP)


def test_imdb_clean_reads_one_release(prepare):
    header = "filename,age,gender,x_min,y_min,x_max,y_max,head_roll,head_yaw,head_pitch\n"
    rows = "38/nm1_rm1.jpg,20,M,{0},6,50,60,0,0,0\n38/nm2_rm1.jpg,30,F,{0},6,50,60,0,0,0\n"
    files = {
        "imdb_valid_new_1024.csv": header + rows.format(5),
        "imdb_valid_new.csv": header + rows.format(7),
    }
    dataset = prepare(
        "imdb_clean", *(f"imdb-clean-1024/38/nm{index}_rm1.jpg" for index in (1, 2)), files=files
    )
    assert dataset.get_labels("gender") == ["male", "female"]
    assert dataset.faces.boxes.tolist() == [[5, 6, 50, 60]] and not dataset.info.exhaustive
    assert [record.person for record in dataset.records.values()] == ["nm1", "nm2"]


@pytest.mark.parametrize("directory, expected_x", [("imdb-clean-1024", 5), ("imdb", 7)])
def test_imdb_clean_official_layout(prepare, directory, expected_x):
    table = "filename,age,gender,x_min,y_min,x_max,y_max\n38/nm1_rm1.jpg,20,M,{},6,50,60\n"
    files = {
        "csvs/imdb_valid_new.csv": table.format(7),
        "csvs/imdb_valid_new_1024.csv": table.format(5),
    }
    if directory == "imdb-clean-1024":
        files[f"data/{directory}/imdb_valid_new_1024.csv"] = table.format(5)
    dataset = prepare("imdb_clean", f"data/{directory}/38/nm1_rm1.jpg", files=files)
    assert dataset.get_boxes() == [[expected_x, 6, 50, 60]]


def test_uagd_rejects_undeclared_gender_codes(prepare):
    files = {"uagd.csv": "image,age,gender\na.jpg,8,1\n"}
    with pytest.raises(UserError, match="line 2: gender '1' is not one of female, male"):
        prepare("uagd", "a.jpg", files=files, **FULL_CROP)
    codes = {"gender": {"codes": {"1": "female"}}}
    assert prepare("uagd", "a.jpg", files=files, attributes=codes, **FULL_CROP).get_labels(
        "gender"
    ) == ["female"]


def test_fgnet_uses_custom_scheme(prepare):
    files = {
        "FGNET/points/001a02.pts": make_pts_file(LANDMARKS),
        "FGNET/points/010a07a.pts": make_pts_file(LANDMARKS),
    }
    dataset = prepare("fgnet", "FGNET/images/001A02.JPG", "FGNET/images/010A07a.JPG", files=files)
    assert dataset.get_labels("age") == [[2, 2], [7, 7]]
    five_landmarks = dataset.info.labels.scheme.convert_landmarks(dataset.faces.landmarks, FIVE)
    np.testing.assert_allclose(five_landmarks[0, :3], LANDMARKS[[31, 36, 67]], atol=1e-4)


def test_300w_splits_and_shared_source_images_with_300w_lp(prepare):
    expected_splits = {
        "afw/134212_1": ("train", []),
        "helen/trainset/100032540_1": ("train", []),
        "lfpw/trainset/image_0001": ("train", []),
        "helen/testset/30427236_1": ("val", ["common"]),
        "lfpw/testset/image_0001": ("val", ["common"]),
        "ibug/image_092 _01": ("val", ["challenging"]),
        "300W/01_Indoor/indoor_001": ("test", ["indoor"]),
    }
    files = {f"{stem}.pts": make_pts_file(LANDMARKS) for stem in expected_splits}
    dataset = prepare(
        "300w", *(f"{stem}.png" for stem in expected_splits), files=files, split={"dev": 0}
    )
    assert {
        name[:-4]: (dataset.splits[name], record.subsets)
        for name, record in dataset.records.items()
    } == expected_splits
    assert dataset.faces.boxes.tolist() == [[20, 10, 120, 90]]  # The files are one-based.
    assert dataset.shards.get_split("val").missing_count == 689 - 3

    stems = ["AFW/AFW_134212_1_0", "HELEN/HELEN_30427236_1_9", "IBUG/IBUG_image_092_01_3"]
    stems += ["LFPW/LFPW_image_test_0001_0", "LFPW/LFPW_image_train_0001_12"]
    files = {f"{stem}.mat": make_mat_file(pt2d=LANDMARKS.T) for stem in stems}
    files |= {"landmarks/AFW/AFW_134212_1_0_pts.mat": "", "AFW_Flip/AFW_134212_1_0.mat": ""}
    rendered_dataset = prepare(
        "300w_lp", *(f"{stem}.jpg" for stem in stems), files=files, split={"val": 0, "dev": 0}
    )
    leaks = describe_leaks({"lp": rendered_dataset.shards, "300w": dataset.shards})
    assert [line.partition(" (first")[0] for line in leaks] == [
        "2 images of lp/train have the same source image as an image in 300w/train",
        "3 images of lp/train have the same source image as an image in 300w/val",
    ]


def test_300w_pts_file_without_header(prepare):
    files = {"afw/1_1.pts": "\n".join(f"{x} {y}" for x, y in LANDMARKS)}
    assert prepare("300w", "afw/1_1.jpg", files=files).get_boxes() == [[20, 10, 120, 90]]


def test_aflw2000_reads_68_landmarks(prepare):
    mat_bytes = make_mat_file(pt2d=np.zeros((2, 21)), pt3d_68=np.vstack([LANDMARKS.T, np.ones(68)]))
    dataset = prepare("aflw2000", "image00002.jpg", files={"image00002.mat": mat_bytes})
    np.testing.assert_allclose(dataset.faces.landmarks[0], LANDMARKS - 1, atol=1e-4)
    assert dataset.records["image00002.jpg"].groups == {"yaw": "30-60"}


def test_cofw(prepare):
    buffer, gray_image = io.BytesIO(), np.arange(200 * 100).reshape(100, 200).astype(np.uint8)
    with h5py.File(buffer, "w") as file:
        images = [gray_image.T, np.stack([gray_image.T, gray_image.T // 2, gray_image.T // 3])]
        references = [
            file.create_dataset(f"#refs#/{index}", data=image).ref
            for index, image in enumerate(images)
        ]
        file.create_dataset("IsT", data=[references], dtype=h5py.ref_dtype)
        file["phisT"] = np.tile(
            np.r_[LANDMARKS[:29, 0], LANDMARKS[:29, 1], np.ones(29)][:, None], 2
        )
        file["bboxesT"] = np.tile([[11.0], [21], [50], [60]], 2)
    dataset = prepare("cofw", files={"COFW_test_color.mat": buffer.getvalue()})
    assert dataset.faces.boxes.tolist() == [[10, 20, 60, 80]]
    np.testing.assert_allclose(dataset.faces.landmarks[0], LANDMARKS[:29] - 1, atol=1e-4)
    for sample in dataset.shards.read("val"):
        np.testing.assert_array_equal(decode_image(sample.image_bytes, "")[..., 0], gray_image)


def test_tfw(prepare):
    row = "{},10,10,60,70,20,30,50,30,35,45,25,60,45,60\n"
    files = {
        "TFW/val/indoor.csv": "name,a,b,c,d,e,f,g,h,i,j,k,l,m,n\n"
        + "".join(map(row.format, ["103_1_1.png", "103_1_m1.png"])),
        "metadata.csv": "Sub_ID,Split,Age,Gender\n1,Train,32,Male\n103,Train,27,Female\n",
        "TFW/val/outdoor.csv": "title\n" + row.format("3312.png"),
    }
    images = ["indoor_gray/103_1_1.png", "indoor_gray/103_1_m1.png", "outdoor_gray/3312.png"]
    dataset = prepare("tfw", *(f"TFW/val/{name}" for name in images), files=files)
    assert [(record.subsets, record.person) for record in dataset.records.values()] == [
        (["indoor"], "103"),
        (["outdoor"], None),
    ]
    assert dataset.faces.landmarks[0, :2].tolist() == [[20, 30], [50, 30]]
    assert dataset.get_labels("age") == [[27, 27], None]
    assert dataset.get_labels("gender") == ["female", None]
    assert set(dataset.splits.values()) == {"val"}


def test_icartoonface(prepare):
    train_directory = "personai_icartoonface_dettrain/icartoonface_dettrain"
    files = {f"{train_directory}.csv": "a.jpg,1,2,30,40\na.jpg,50,2,90,40\n"}
    files["personai_icartoonface_detval.csv"] = "a.jpg,5,6,70,80,face\r\n"
    dataset = prepare(
        "icartoonface",
        f"{train_directory}/a.jpg",
        "personai_icartoonface_detval/a.jpg",
        files=files,
    )
    assert dataset.faces.boxes.tolist() == [[1, 2, 30, 40], [50, 2, 90, 40]]
    assert sorted(dataset.splits.values()) == ["train", "val"] and dataset.info.labels.domains == [
        "cartoon"
    ]


def test_animalweb_merges_identical_images(prepare):
    landmarks = np.array([[20, 30], [30, 30], [50, 30], [60, 30], [40, 50], *[[40, 70]] * 4])
    files = {"ox_1.jpg": make_image_bytes("two oxen"), "ox_2.jpg": make_image_bytes("two oxen")}
    files |= {
        "ox_1.pts": make_pts_file(landmarks),
        "ox_2.pts": make_pts_file(landmarks + np.array([100, 0])),
    }
    dataset = prepare("animalweb", files=files)
    assert dataset.faces.boxes.tolist() == [[16, 22, 64, 74], [116, 22, 164, 74]]
    five_landmarks = dataset.info.labels.scheme.convert_landmarks(dataset.faces.landmarks, FIVE)
    assert (
        five_landmarks[0, :3].tolist() == [[25, 30], [55, 30], [40, 50]]
        and len(dataset.records) == 1
    )


def test_lfw_pairs_folds_and_people(prepare):
    first_name, second_name, other_person_name = (
        "lfw/Al_B/Al_B_0001.jpg",
        "lfw/Al_B/Al_B_0002.jpg",
        "lfw/Cy/Cy_0001.jpg",
    )
    files = {"pairs.txt": "2\t1\nAl_B\t1\t2\nAl_B\t1\tCy\t1\nAl_B\t2\t1\nCy\t1\tAl_B\t2\n"}
    dataset = prepare("lfw", first_name, second_name, other_person_name, files=files)
    assert [record.pairs for record in dataset.records.values()] == [
        [[0, second_name], [0, other_person_name]],
        [[1, first_name]],
        [[1, second_name]],
    ]
    assert (
        set(dataset.splits.values()) == {"test"}
        and dataset.records[other_person_name].person == "Cy"
    )
    with pytest.raises(UserError, match="1 of the 3 images"):
        prepare("lfw", first_name, second_name, files=files)
    files = {"peopleDevTrain.txt": "1\nCy\t1\n", "peopleDevTest.txt": "1\nAl_B\t2\n"}
    dataset = prepare(
        "lfw_view1",
        first_name,
        second_name,
        other_person_name,
        files=files | {"pairsDevTest.txt": "1\nAl_B\t1\t2\n"},
    )
    assert dataset.splits == {first_name: "val", second_name: "val", other_person_name: "train"}


def test_lfw_rejects_header_with_zero_pairs(prepare):
    with pytest.raises(UserError, match=r"pairs\.txt.*must be positive"):
        prepare("lfw", "lfw/Cy/Cy_0001.jpg", files={"pairs.txt": "10\t0\nCy\t1\t1\n"})


def test_icartoonface_yolo_and_mafa(prepare):
    names = ["images/train/a.jpg", "images/val/b.jpg"]
    files = {"labels/train/a.txt": "0 .5 .5 .5 .5", "labels/val/b.txt": "0 .5 .5 .5 .5"}
    cartoon_dataset = prepare("icartoonface_yolo", *names, files=files)
    assert (
        list(cartoon_dataset.splits.values()) == ["train", "val"]
        and cartoon_dataset.faces.domain[0] == "cartoon"
    )
    files["labels/train/a.txt"] = "1 .5 .5 .5 .5\nNone .2 .2 .1 .1"
    mafa_dataset = prepare("mafa", *names, files=files)
    assert len(mafa_dataset.get_boxes()) == 3 and not mafa_dataset.info.exhaustive


def test_rafdb_aligned(prepare):
    dataset = prepare(
        "rafdb_aligned", *(f"test/{code}/test_0001_aligned.jpg" for code in range(1, 8))
    )
    expected = ["surprise", "fear", "disgust", "happy", "sad", "angry", "neutral"]
    assert dataset.get_labels("emotion") == expected
    assert set(dataset.splits.values()) == {"val"} and dataset.info.crops


def test_affectnet_kaggle(prepare):
    files = {f"valid/labels/{code}.txt": f"{code} .499 .499 .999 .999" for code in range(8)}
    files["data.yaml"] = (
        "train: /kaggle/input/faces/train/images\nval: /kaggle/input/faces/valid/images\n"
        "names: [Anger, Contempt, Disgust, Fear, Happy, Neutral, Sad, Surprise]"
    )
    dataset = prepare(
        "affectnet_kaggle", *(f"valid/images/{code}.png" for code in range(8)), files=files
    )
    expected = ["angry", None, "disgust", "fear", "happy", "neutral", "sad", "surprise"]
    assert dataset.get_labels("emotion") == expected
    assert set(dataset.splits.values()) == {"val"} and dataset.faces.approximate.all()


@pytest.mark.parametrize(
    "recipe_name, name_template, person_labels",
    [
        ("pins", "pins_{}/1.jpg", ["Andy Samberg", "Tom Cruise"]),
        ("cfp", "Images/{}/frontal/01.jpg", ["001", "006"]),
    ],
)
def test_identity_recipes_exclude_people_in_lfw(prepare, recipe_name, name_template, person_labels):
    dataset = prepare(recipe_name, *map(name_template.format, person_labels))
    assert [record.person for record in dataset.records.values()] == person_labels[:1]
    assert dataset.notes[Note.EXCLUDED_BY_FIELD.with_detail("person")] == 1


def test_anime_crops_and_noface_negatives(prepare):
    crop_dataset, negative_dataset = (
        prepare("anime_crops", "1.png"),
        prepare("noface_negatives", "neg-1.jpg"),
    )
    assert crop_dataset.faces.domain.tolist() == ["cartoon"] and crop_dataset.info.crops
    assert not len(negative_dataset.faces) and negative_dataset.info.exhaustive
