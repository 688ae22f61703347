import pytest
import timm
import torch
from safetensors.torch import save_file

from data_tools.errors import UserError
from detect.models.backbone import Backbone, freeze_depthwise


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_weights_come_from_a_file_of_either_kind(tmp_path, name):
    state = timm.create_model(name).state_dict()
    save_file(state, tmp_path / "w.safetensors")
    torch.save({"state_dict": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "w.pth")
    for file in tmp_path.iterdir():
        loaded = Backbone(name, 3, str(file), 8, (64, 64)).body.state_dict()
        assert all((value == state[key.removeprefix("model.")]).all() for key, value in loaded.items())


@pytest.mark.parametrize(
    "change",
    [
        lambda state: {f"backbone.body.{key}": value for key, value in state.items()},
        lambda state: {key: value for key, value in state.items() if key != "layer2.0.bn1.running_var"},
        lambda state: timm.create_model("test_convnext").state_dict(),
        lambda state: {},
    ],
    ids=["a run's own", "one missing", "another backbone", "empty"],
)
def test_a_file_that_does_not_fill_the_backbone_is_refused(tmp_path, change):
    save_file(change(timm.create_model("test_resnet").state_dict()), tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="does not fill test_resnet|holds no weights"):
        Backbone("test_resnet", 1, str(tmp_path / "w.safetensors"), 8, (64, 64))


def test_without_the_hub_it_says_how_to_go_on(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="weights=FILE.*weights=none"):
        Backbone("test_resnet", 3, "pretrained", 8, (64, 64))


def test_a_swin_takes_any_size():
    backbone = Backbone("swin_tiny_patch4_window7_224", 1, "none", 8, (64, 64))
    with torch.no_grad():
        maps = backbone(torch.rand(1, 1, 64, 90))
    assert [features.shape[1:] for features in maps] == [(192, 8, 12), (384, 4, 6), (768, 2, 3)]


def test_a_backbone_of_one_size_sees_tiles_that_are_joined_in_place(monkeypatch):
    monkeypatch.setattr("detect.models.backbone._FREEING_OPTIONS", ())
    backbone = Backbone("test_vit", 1, "none", 8, (64, 64)).eval()
    images = torch.rand(2, 1, 176, 320)
    (whole,) = backbone(images)
    (tile,) = backbone(images[1:, :, :160, 160:])
    assert whole.shape[2:] == (11, 20)
    torch.testing.assert_close(whole[1:, :, :10, 10:], tile, atol=1e-4, rtol=0)


def test_a_cut_backbone_has_no_later_stage_and_only_depthwise_filters_are_frozen():
    whole, cut = (Backbone("convnext_atto", 1, "none", 8, (64, 64), last_stride) for last_stride in (None, 16))
    assert [maps.shape[1:] for maps in cut(torch.zeros(1, 1, 64, 64))] == [(80, 8, 8), (160, 4, 4)]
    assert {name.split(".")[1] for name in whole.state_dict().keys() - cut.state_dict().keys()} == {"stages_3"}
    freeze_depthwise(cut)
    assert all(value.requires_grad != ("conv_dw" in name) for name, value in cut.named_parameters())
