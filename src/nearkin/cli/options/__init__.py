"""The options that several commands share. Each parameter is named as the keyword that messages refer to."""
