"""The back end of `nearkin draw`, without Qt: it classifies one image at a time, and learns from corrections."""
