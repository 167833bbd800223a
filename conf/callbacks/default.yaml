# Only the callbacks of base.yaml.
{}
