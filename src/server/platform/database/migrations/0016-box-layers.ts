export const boxLayers = `
create table box_layers (box_id text not null, layer_id text not null, primary key (box_id, layer_id));
create index box_layers_by_layer on box_layers (layer_id)`;
