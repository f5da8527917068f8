export const recordedLayers = `
create table recorded_layers (
  layer_id text not null, image_id text references images on delete cascade on update cascade,
  environment_id text references environments on delete cascade
);
create index recorded_layers_by_layer on recorded_layers (layer_id);
create index recorded_layers_by_image on recorded_layers (image_id);
create index recorded_layers_by_environment on recorded_layers (environment_id)`;
