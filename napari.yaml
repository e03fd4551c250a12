# npe2 looks for the manifest inside the package. The copy at the top of the repository
# is for people and tools that look there; a test keeps the two the same.
name: livetrain
display_name: livetrain
categories: [Segmentation]
contributions:
  commands:
    - id: livetrain.live_training
      title: Live training
      python_name: livetrain.plugin:LiveTraining
    - id: livetrain.sample
      title: Open glands with starter strokes
      python_name: livetrain.plugin._sample:sample_layers
    - id: livetrain.get_reader
      title: Open a folder of images, a model or a run
      python_name: livetrain.plugin._reader:get_reader
  readers:
    - command: livetrain.get_reader
      accepts_directories: true
      filename_patterns: ["*run.json", "*.livetrain"]
  widgets:
    - command: livetrain.live_training
      display_name: Live training
  sample_data:
    - command: livetrain.sample
      key: glands
      display_name: Glands with starter strokes
  menus:
    napari/layers/segment:
      - command: livetrain.live_training
