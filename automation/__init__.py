"""Everything that runs the Pulumi program: the command line, the controller and the pull-request check."""
