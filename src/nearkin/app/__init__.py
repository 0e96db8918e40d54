"""The Qt front end of `nearkin draw`. It displays the results of `nearkin.recognition`, and holds no model logic."""
