"""What the dock's menus show. This imports no torch, so that the dock opens quickly."""

from livetrain.recipes import RecipeInfo

THRESHOLD = RecipeInfo(
    title="A threshold",
    instructions="Paint dark pixels with label 1 and bright ones with label 2.",
    for_masks="livetrain_example.threshold:Threshold",
    for_strokes="livetrain_example.threshold:Threshold",
)
